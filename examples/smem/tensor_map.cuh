// Describes a matrix to TMA, without linking to the driver.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

namespace tma {

inline decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t result =
      cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault);
#else
  const cudaError_t result = cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault);
#endif
  if (result != cudaSuccess || function == nullptr) {
    throw std::runtime_error(std::string("the driver has no ") + kName);
  }
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

/// For a row-major matrix. Each load fills one panel of a tile in `Layout`, which is `Swizzled`.
template <typename Layout>
CUtensorMap tensor_map(float* matrix, unsigned rows, unsigned columns) {
  constexpr CUtensorMapSwizzle kSwizzle = Layout::width_bytes == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
                                          : Layout::width_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                                      : CU_TENSOR_MAP_SWIZZLE_128B;
  const cuuint64_t sizes[] = {columns, rows};
  const cuuint64_t row_bytes[] = {columns * sizeof(float)};
  const cuuint32_t box[] = {Layout::template panel_columns<float>(), Layout::rows};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map{};
  const CUresult result =
      find_encoder()(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, matrix, sizes, row_bytes, box, steps,
                     CU_TENSOR_MAP_INTERLEAVE_NONE, kSwizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("cuTensorMapEncodeTiled failed with error " + std::to_string(result));
  }
  return map;
}

}  // namespace tma
