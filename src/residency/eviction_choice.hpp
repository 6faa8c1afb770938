// Which blocks leave the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "device/memory_source.hpp"

namespace memlane::detail {

/// What a block is for, cheapest to have on the host first.
enum class Role : std::uint8_t {
  idle,      ///< A weight that has not been used for many steps, or is read a few rows at a time.
  frozen,    ///< A weight that is only read, and so is fetched ahead.
  outsized,  ///< Such a weight, of the few that would need a larger ring than all the others.
  state,     ///< An optimizer's, which it updates in place once a step.
  trained,   ///< A weight that is written every step.
  unknown,   ///< Mostly activations and gradients, which would have to be evicted anew each step.
};

struct Candidate {
  Address address = 0;  ///< Of its block.
  Role role = Role::unknown;
  std::uint64_t order = 0;   ///< Its place among those of its role, in a step.
  std::size_t resident = 0;  ///< Its size is either this or `evicted`.
  std::size_t evicted = 0;
  std::size_t bytes_per_use = 0;
  bool is_frameworks = false;  ///< Its address is known to code that does not say when it uses it.
};

/// Makes the largest few of the frozen blocks `outsized`, such as a language model's last layer.
/// The ring grows with the largest use, and what it takes of the device is streamed too.
void mark_outsized(std::span<Candidate> candidates);

/// At least `bytes` in all, if there are that many. A role is used up before the next is touched.
/// Within one, evicted blocks end up evenly spread among the resident ones, so that the link and
/// the device are both busy all through a step.
[[nodiscard]] std::vector<Candidate> choose_evictions(std::vector<Candidate> candidates,
                                                      std::size_t bytes);

}  // namespace memlane::detail
