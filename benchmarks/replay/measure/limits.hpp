// Replays under a limit on reserved bytes.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "replay/allocators/allocator.hpp"
#include "replay/trace/passes.hpp"

namespace memlane::bench {

/// The search's resolution is peak live bytes over this.
inline constexpr unsigned kSearchStepsPerPeak = 100;

inline constexpr std::string_view kTightLimitText = "1.01 x peak live + 96 MiB";

/// The limit that memlane must complete under.
[[nodiscard]] constexpr std::size_t tight_limit(std::size_t peak_live) noexcept {
  return peak_live + peak_live / 100 + (std::size_t{96} << 20);
}

/// Replays the first `count` passes on a new allocator under `limit`. Gives the reason if it ran
/// out of memory or reserved more than the limit, and nothing if it completed.
[[nodiscard]] std::optional<std::string> failure_under_limit(const AllocatorLibrary& library,
                                                             AllocatorSetup setup, Passes& passes,
                                                             unsigned count, std::size_t limit);

/// The least limit under which the recorded pass completes, over that pass's peak live bytes.
/// Nothing if the whole device is too little, or if the trace holds no bytes.
[[nodiscard]] std::optional<double> find_least_limit(const AllocatorLibrary& library,
                                                     const AllocatorSetup& setup, Passes& passes);

}  // namespace memlane::bench
