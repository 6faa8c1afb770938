#include "device/cuda/pinning.hpp"

#include <stdexcept>
#include <string>

#include "base/message.hpp"
#include "device/cpu/host_protection.hpp"
#include "device/cuda/cached_answer.hpp"
#include "device/gpus.hpp"

namespace memlane::detail::cuda {
namespace {

CUresult register_range(const Context& context, const void* pointer, std::size_t bytes,
                        unsigned more_flags = 0) {
  const CallScope scope(context);
  return context.driver().cuMemHostRegister(
      const_cast<void*>(pointer), bytes,
      CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | more_flags);
}

[[noreturn]] void reject(const void* pointer, std::size_t bytes, const char* reason) {
  throw std::invalid_argument("pin: the range of " + describe_bytes(bytes) + " at " +
                              describe_pointer(pointer) + " " + reason);
}

bool every_gpu_has(const Context& any, CUdevice_attribute attribute) {
  for (int index = 0; index < loaded_driver().device_count; ++index) {
    CUdevice device = 0;
    int value = 0;
    any.check(any.driver().cuDeviceGet(&device, index), "cuDeviceGet");
    any.check(any.driver().cuDeviceGetAttribute(&value, attribute, device), "cuDeviceGetAttribute");
    if (value == 0) return false;
  }
  return true;
}

}  // namespace

bool pinning_keeps_addresses(const Context& any) {
  static constinit CachedAnswer answer;
  return answer.get([&] {
    return every_gpu_has(any, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED) &&
           every_gpu_has(any, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
  });
}

bool try_pin_range(const Context& context, void* pointer, std::size_t bytes) {
  return register_range(context, pointer, bytes) == CUDA_SUCCESS;
}

void pin_range(const Context& context, const void* pointer, std::size_t bytes) {
  CUresult result = register_range(context, pointer, bytes);
  if (result == CUDA_SUCCESS) return;

  // The driver has one vague error for most refusals, its own allocations among them.
  const MemoryKind kind = identify_pointer(pointer).kind;
  if (kind == MemoryKind::device || kind == MemoryKind::managed) {
    reject(pointer, bytes, "is not ordinary host memory");
  }
  if (kind == MemoryKind::host && result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
    const Protection protection = host_protection(reinterpret_cast<Address>(pointer), bytes);
    if (protection == Protection::none) reject(pointer, bytes, "is not all readable host memory");
    // Writable memory is never pinned for reading: copies into it would stop working.
    if (protection == Protection::read &&
        context.attribute(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED) != 0) {
      result = register_range(context, pointer, bytes, CU_MEMHOSTREGISTER_READ_ONLY);
    }
  }
  if (kind == MemoryKind::pinned || result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
    reject(pointer, bytes, "overlaps memory that is pinned already");
  }
  context.check(result, "cuMemHostRegister");
}

bool unpin_range(const Context& context, const void* pointer) noexcept {
  return context.release(
      [&] { return context.driver().cuMemHostUnregister(const_cast<void*>(pointer)); });
}

}  // namespace memlane::detail::cuda
