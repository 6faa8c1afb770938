#include "device/cuda/kernel_module.hpp"

#include "device/cuda/kernels/image.hpp"

namespace memlane::detail::cuda {

std::optional<KernelModule> load_kernel_module(const Driver& driver) noexcept {
  const void* image = kernel_image();
  CUmodule module = nullptr;
  if (image == nullptr || driver.cuModuleLoadData(&module, image) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  // The driver puts off loading a function until it is looked up.
  const auto find = [&](CUfunction& function, const char* name) {
    return driver.cuModuleGetFunction(&function, module, name) == CUDA_SUCCESS;
  };
  KernelModule loaded;
  if (find(loaded.copy_segments, kCopySegmentsKernel) && find(loaded.fill, kFillKernel) &&
      find(loaded.copy_strided, kCopyStridedKernel)) {
    return loaded;
  }
  driver.cuModuleUnload(module);
  return std::nullopt;
}

}  // namespace memlane::detail::cuda
