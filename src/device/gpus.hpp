// The GPUs of this process. `cuda/` implements this, or `no_cuda/` in a build without the toolkit.
#pragma once

#include <string>

#include "device/backend.hpp"

namespace memlane::detail {

struct GpuCensus {
  int count = 0;
  /// Why the count is zero.
  std::string obstacle;
};

/// Loads the driver on the first call.
[[nodiscard]] GpuCensus count_gpus();

/// `index` is below the count. No context is created until the backend is first used.
[[nodiscard]] Backend& gpu_backend(int index);

/// The GPU that a bare handle belongs to; for a default stream, the caller's current one. Null if
/// there is no GPU.
[[nodiscard]] Backend* gpu_of_stream(NativeStream stream);

}  // namespace memlane::detail
