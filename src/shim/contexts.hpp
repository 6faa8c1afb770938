// The program's contexts. The shim retains none, so each ends exactly when it would have.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "shim/calls.hpp"
#include "shim/ledger.hpp"
#include "shim/stager.hpp"

namespace memlane::detail::shim {

/// One life of a context: a reset begins another. It is never destroyed.
struct ProgramContext {
  ProgramContext(CUcontext context, std::uint64_t number, int ordinal, std::size_t total);

  const CUcontext handle;  // NOLINT(misc-misplaced-const)
  const std::uint64_t id;
  const int device;
  const std::size_t capacity;  ///< Of the device.
  Ledger& device_ledger;
  Ledger& pinned_ledger;
  Stager stager{device};

  std::atomic<bool> is_primary{true};  ///< As far as the shim knows.
  std::atomic<bool> has_ended{false};
  /// Another context's kernels may be using its memory, which only the driver's free waits for.
  std::atomic<bool> has_peers{false};
  /// What the driver had free when it was last asked, less the allocations since.
  std::atomic<std::int64_t> free_bytes{0};
  std::atomic<std::size_t> bytes_since_asked{0};
};

inline constinit std::atomic<std::size_t> context_count{0};
/// No one wait is known to cover the work of these, so with any the driver makes the frees.
inline constinit std::atomic<bool> has_green_contexts{false};

/// The calling thread's. Null if the driver would refuse a call, as it does after a sticky error,
/// and for a green context.
[[nodiscard]] ProgramContext* usable_context();
/// Null if the handle is not that of a live context.
[[nodiscard]] ProgramContext* context_with(CUcontext handle);
/// Those that the shim has served.
[[nodiscard]] std::vector<ProgramContext*> live_contexts();

/// Whether memory may be in use by another than its own.
[[nodiscard]] inline bool has_several_contexts() noexcept { return context_count.load() > 1; }
void note_context(CUcontext handle);
/// Call it once the driver has destroyed the context.
void note_end(ProgramContext& context);

}  // namespace memlane::detail::shim
