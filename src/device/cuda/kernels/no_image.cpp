#include "device/cuda/kernels/image.hpp"

namespace memlane::detail::cuda {

const void* kernel_image() noexcept { return nullptr; }

}  // namespace memlane::detail::cuda
