// Traces that are drawn at random. They have one stream, and the same seed gives the same calls.
#pragma once

#include <cstddef>
#include <cstdint>

#include "replay/trace/trace.hpp"

namespace memlane::bench {

/// Sizes are even on a logarithmic scale, and small enough for a million blocks on any GPU.
inline constexpr std::size_t kSmallestLiveBlock = 256;
inline constexpr std::size_t kLargestLiveBlock = 8192;

/// Allocates `blocks`, then `replacements` times frees a random one and allocates another. It ends
/// with all of them live.
[[nodiscard]] Trace make_replacement_trace(std::size_t blocks, std::size_t replacements,
                                           std::uint64_t seed);

/// The parameters of RMM's `random_allocations` benchmark.
struct RandomCase {
  std::size_t allocations = 0;
  std::size_t largest_bytes = 0;    ///< Sizes are even from 1 to this.
  std::size_t most_live_bytes = 0;  ///< More than `largest_bytes`.
};

/// Each call allocates with a chance of 73%, if the block fits and allocations are left, and else
/// frees a random block. It ends with nothing live.
[[nodiscard]] Trace make_random_trace(const RandomCase& shape, std::uint64_t seed);

}  // namespace memlane::bench
