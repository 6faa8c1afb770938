// What a call costs with random sizes and random frees, as in RMM's `random_allocations`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "replay/measure/player.hpp"
#include "replay/trace/synthetic.hpp"

namespace memlane::bench {

inline constexpr std::array<std::size_t, 3> kRandomAllocations = {1'000, 10'000, 100'000};
inline constexpr std::array<std::size_t, 6> kRandomLargestMiB = {1, 4, 64, 256, 1024, 4096};
inline constexpr std::size_t kMostRandomCases =
    kRandomAllocations.size() * kRandomLargestMiB.size();

/// RMM's cases, which keep up to 16,000 MiB live. On a device with less than twice that they keep
/// half of its memory, and a case is left out if two of its largest blocks would not fit.
[[nodiscard]] std::vector<RandomCase> random_cases(std::size_t device_bytes,
                                                   std::size_t most_allocations);

struct RandomCost {
  Stretch first;  ///< The first pass, on a new allocator.
  Stretch timed;  ///< The passes after it, which repeat its calls.
  Usage usage;
  std::size_t peak_live = 0;  ///< Of a whole pass.

  [[nodiscard]] bool complete() const noexcept { return first.complete && timed.complete; }
};

/// `limit` holds for the first pass, and again for the rest.
[[nodiscard]] RandomCost measure_random_sizes(Allocator& allocator, const RandomCase& shape,
                                              std::uint64_t seed, Seconds limit = Seconds(0.5));

}  // namespace memlane::bench
