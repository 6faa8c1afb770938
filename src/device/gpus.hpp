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

/// In a child that was forked after CUDA had started, a GPU; else null. Loads the driver.
[[nodiscard]] const Backend* lost_gpu();

/// Whether a `DeviceError`'s code means that the driver has shut down, as it does at exit.
[[nodiscard]] bool means_shutdown(int code) noexcept;

/// What the driver knows of an address.
struct PointerInfo {
  /// `host` for memory that it does not know, and then the other fields say nothing.
  MemoryKind kind = MemoryKind::host;
  /// The GPU that owns or allocated it.
  Backend* gpu = nullptr;
  /// Addresses around it of which the same is true. A pinned range is the whole registration.
  Address begin = 0;
  Address end = 0;
  /// False for pinned memory that kernels do not see at this address.
  bool kernels_reach = false;
};

/// Loads the driver, but creates no context. Legal during capture. Without a usable GPU, and in a
/// forked child, every address is `host`.
[[nodiscard]] PointerInfo identify_pointer(const void* pointer);

}  // namespace memlane::detail
