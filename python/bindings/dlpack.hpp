// DLPack's binary interface, version 1.1. nanobind defines the tensor, but keeps private the two
// structs that own one.
#pragma once

#include <cstdint>

#include <nanobind/ndarray.h>

namespace memlane::python::dlpack {

using nanobind::dlpack::device;
using nanobind::dlpack::dltensor;

inline constexpr std::uint32_t kMajor = 1;
inline constexpr std::uint32_t kMinor = 1;

inline constexpr std::int32_t kCpu = nanobind::device::cpu::value;
inline constexpr std::int32_t kCuda = nanobind::device::cuda::value;
inline constexpr std::int32_t kCudaHost = 3;
inline constexpr std::int32_t kCudaManaged = nanobind::device::cuda_managed::value;

inline constexpr std::uint64_t kReadOnly = 1;
inline constexpr std::uint64_t kIsCopied = 2;

struct DLManagedTensor {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  dltensor dl_tensor;
  void* manager_ctx;
  void (*deleter)(DLManagedTensor*);
};

struct DLManagedTensorVersioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";

  std::uint32_t major;
  std::uint32_t minor;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  std::uint64_t flags;
  dltensor dl_tensor;
};

}  // namespace memlane::python::dlpack
