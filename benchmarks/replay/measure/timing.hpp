// The timed replay: what calls cost, and how much memory the allocator holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "replay/allocators/allocator.hpp"
#include "replay/trace/passes.hpp"

namespace memlane::bench {

/// The allocator's figure beside the system's, both at the last pass's peak.
struct ReservedCheck {
  std::size_t reported = 0;
  /// On a GPU, the fall in the driver's free memory; on the CPU, the growth of the process's
  /// writable mappings.
  std::int64_t observed = 0;

  [[nodiscard]] bool agrees() const noexcept;
};

struct Timing {
  double setup_ms = 0;  ///< Making the allocator, which no pass includes.
  double cold_ns = 0;   ///< Per call.
  double warm_ns = 0;   ///< Per call, over all warm passes.
  std::size_t peak_live = 0;
  std::size_t peak_reserved = 0;
  std::optional<std::uint64_t> cold_moves = std::nullopt;
  std::optional<double> moves_per_warm_pass = std::nullopt;
  ReservedCheck check = {};
};

/// Replays every pass on one new allocator, and never touches the memory.
[[nodiscard]] Timing time_replay(const AllocatorLibrary& library, const AllocatorSetup& setup,
                                 Passes& passes);

/// The peak of reserved bytes, for an allocator that must be asked after every allocation.
[[nodiscard]] std::size_t sample_peak_reserved(const AllocatorLibrary& library,
                                               const AllocatorSetup& setup, Passes& passes);

}  // namespace memlane::bench
