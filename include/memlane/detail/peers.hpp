// What the plug-ins must know of the links between GPUs. This is not public API.
#pragma once

#include <memlane/export.hpp>

namespace memlane::detail {

/// Whether every GPU that the process sees can be given access to the pages of every other. If not,
/// `cudaMemcpyAsync` between two of them fails for mapped pages, so a framework that copies that
/// way needs plain allocations. It loads the driver, but creates no context.
[[nodiscard]] MEMLANE_API bool are_all_gpus_peers();

}  // namespace memlane::detail
