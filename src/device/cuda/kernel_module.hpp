// The library's kernels, loaded into one context.
#pragma once

#include <optional>

#include "device/cuda/driver.hpp"

namespace memlane::detail::cuda {

inline constexpr const char* kCopySegmentsKernel = "memlane_copy_segments";
inline constexpr const char* kFillKernel = "memlane_fill";
inline constexpr const char* kCopyStridedKernel = "memlane_copy_strided";

/// Like its context, it is never unloaded.
struct KernelModule {
  CUfunction copy_segments = nullptr;
  CUfunction fill = nullptr;
  CUfunction copy_strided = nullptr;
};

/// Loads into the current context, which waits for the whole device. Nothing if the build has no
/// kernels or the driver refuses them.
[[nodiscard]] std::optional<KernelModule> load_kernel_module(const Driver& driver) noexcept;

}  // namespace memlane::detail::cuda
