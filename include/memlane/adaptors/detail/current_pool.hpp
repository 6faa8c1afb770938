#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include <memlane/device.hpp>
#include <memlane/error.hpp>
#include <memlane/pool.hpp>

namespace memlane::detail {

/// The default pool of the GPU on which the CUDA runtime would launch this thread's kernels.
[[nodiscard]] inline Pool current_pool() {
  int index = 0;
  if (const cudaError_t status = cudaGetDevice(&index); status != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
    throw DeviceUnavailable(std::string("there is no current GPU: ") + cudaGetErrorString(status));
  }
  return Device::cuda(index).pool();
}

}  // namespace memlane::detail
