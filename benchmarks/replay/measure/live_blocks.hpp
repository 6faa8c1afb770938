// What a call costs with many blocks live: in the steady state, one is freed and one allocated.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "replay/measure/player.hpp"

namespace memlane::bench {

inline constexpr std::array<std::size_t, 4> kLiveBlockCounts = {1'000, 10'000, 100'000, 1'000'000};

struct LiveBlockLimits {
  Seconds filling{8};
  Seconds settling{2};
  Seconds timing{0.5};
};

struct LiveBlockCost {
  Stretch timed;
  bool settled = false;  ///< No time limit cut the warm-up short.
  std::optional<double> instructions_per_call = std::nullopt;

  [[nodiscard]] bool complete() const noexcept { return settled && timed.complete; }
};

/// Nothing if the blocks could not be allocated in time. They are left live, because freeing them
/// takes some allocators quadratic time.
[[nodiscard]] std::optional<LiveBlockCost> measure_live_blocks(Allocator& allocator,
                                                               std::size_t blocks,
                                                               std::uint64_t seed,
                                                               const LiveBlockLimits& limits = {});

}  // namespace memlane::bench
