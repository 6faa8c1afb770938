#pragma once

namespace memlane::detail::cuda {

/// `kernels.cu` as a fat binary, which the build embeds; null in a build without nvcc.
[[nodiscard]] const void* kernel_image() noexcept;

}  // namespace memlane::detail::cuda
