// Which blocks leave the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "device/memory_source.hpp"

namespace memlane::detail {

/// What a block is for, cheapest to have on the host first.
enum class Role : std::uint8_t {
  idle,     ///< A weight that has not been used for many steps, or is read a few rows at a time.
  frozen,   ///< A weight that is only read, and so is fetched ahead.
  state,    ///< An optimizer's, which it updates in place once a step.
  trained,  ///< A weight that is written every step.
  unknown,  ///< Mostly activations and gradients, which would have to be evicted anew each step.
};

struct Candidate {
  Address address = 0;  ///< Of its block.
  Role role = Role::unknown;
  std::uint64_t order = 0;   ///< Its place among those of its role, in a step.
  std::size_t resident = 0;  ///< Its size is either this or `evicted`.
  std::size_t evicted = 0;
  bool is_frameworks = false;  ///< Its address is known to code that does not say when it uses it.
};

/// At least `bytes` in all, if there are that many. A role is used up before the next is touched.
/// Within one, evicted blocks end up evenly spread among the resident ones, so that the link and
/// the device are both busy all through a step.
[[nodiscard]] std::vector<Candidate> choose_evictions(std::vector<Candidate> candidates,
                                                      std::size_t bytes);

}  // namespace memlane::detail
