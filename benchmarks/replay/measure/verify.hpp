// The verifying replay: busy streams, and a tag in every block.
#pragma once

#include <cstddef>
#include <cstdint>

#include "replay/allocators/catalog.hpp"
#include "replay/trace/passes.hpp"

namespace memlane::bench {

struct Verification {
  std::uint64_t tags_checked = 0;
  /// A sample of the frees, and how many of those found their stream still busy. Few busy ones
  /// would mean that the host did not run ahead, and that the replay proved little about order.
  std::uint64_t frees_sampled = 0;
  std::uint64_t frees_on_busy_stream = 0;
  std::size_t peak_reserved = 0;
  std::uint64_t page_moves = 0;
};

/// The last step that the host began, for when a fault kills the process.
struct Progress {
  bool verifying = false;
  unsigned pass = 0;
  std::size_t step = 0;
};

/// Replays every pass on a new allocator. The host waits for the streams only between passes.
/// Throws `ReplayFailure` for a failed call, a bad tag, or live blocks that share an address.
Verification verify_replay(const AllocatorLibrary& library, const AllocatorSetup& setup,
                           FreeOrder order, Passes& passes, Progress& progress);

}  // namespace memlane::bench
