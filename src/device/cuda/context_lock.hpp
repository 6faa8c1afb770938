// The driver's own lock on a context, which a capture needs in order to begin.
//
// No call offers that lock. But the driver holds it while it asks a caller for a kernel's shared
// memory, to find an occupancy, and lets the same thread make other calls meanwhile. Neither is
// documented, so both are counted on only from CUDA 13, where they were measured.
#pragma once

#include "base/function_ref.hpp"
#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// False for an older driver, and without the kernels.
[[nodiscard]] bool can_lock(const Context& context);

/// Requires `can_lock`. Most calls of other threads wait meanwhile, so `action` must wait neither
/// for the device nor for a lock of memlane's.
void run_locked(const Context& context, FunctionRef action);

}  // namespace memlane::detail::cuda
