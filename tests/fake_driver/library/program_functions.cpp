#include "fake_driver/library/program_functions.hpp"

#include <cstring>

#include "fake_driver/capture.hpp"
#include "fake_driver/streams.hpp"

namespace memlane::testing::fake {
namespace {

template <typename Signature>
Signature usual(const char* name, int version) {
  void* function = nullptr;
  get_proc_address(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return reinterpret_cast<Signature>(function);
}
#define MEMLANE_USUAL(name, version) usual<PFN_##name##_v##version>(#name, version)

/// To the primary context.
int& references_of(const Gpu& gpu) {
  static std::array<int, kDeviceCount> references;
  return references.at(static_cast<std::size_t>(index_of(gpu)));
}

void retain_counted(CUcontext* context, CUdevice device) {
  ++references_of(gpu_at(device));
  *context = context_of(gpu_at(device));
}

/// Its streams and events stay, unlike the driver's.
void reset_primary(CUdevice device) {
  Gpu& gpu = gpu_at(device);
  wait_for_device(gpu);
  AddressSpace& space = address_space();
  std::erase_if(space.mappings, [&](const auto& entry) {
    const Storage& storage = *entry.second.storage;
    if (storage.gpu() == nullptr && entry.second.maker == device) {
      space.host_bytes -= storage.size();
      return true;
    }
    return storage.origin() == Origin::device_chunk && storage.gpu() == &gpu &&
           space.ranges.erase(entry.first) != 0;
  });
  gpu.faulted = false;
  ++gpu.resets;
}

void release_primary(CUdevice device) {
  int& references = references_of(gpu_at(device));
  require(references > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (--references == 0) reset_primary(device);
}

void get_primary_state(CUdevice device, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = references_of(gpu_at(device)) > 0 ? 1 : 0;
}

void enable_peer(CUcontext peer, unsigned flags) {
  require(flags == 0 && &gpu_of(peer) != &current_gpu());
  core().settings.peer_access = true;
}

void require_no_fault(CUstream stream) { require_healthy(queue_of(stream)->gpu); }

CUresult is_capturing_or_faulted(CUstream stream, CUstreamCaptureStatus* status) {
  const CUresult health = serve("cuStreamIsCapturing", [&] {
    require_no_fault(stream);
    return CUDA_SUCCESS;
  });
  return health != CUDA_SUCCESS ? health
                                : MEMLANE_USUAL(cuStreamIsCapturing, 10000)(stream, status);
}

void get_address_range(CUdeviceptr* start, std::size_t* bytes, CUdeviceptr address) {
  if (start == nullptr && bytes == nullptr) return;  // The driver does not look, then.
  const auto* entry = mapping_at(address);
  require(entry != nullptr, CUDA_ERROR_NOT_FOUND);
  if (start != nullptr) *start = entry->first;
  if (bytes != nullptr) *bytes = entry->second.storage->size();
}

void get_buffer_id(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  require(attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID, CUDA_ERROR_NOT_SUPPORTED);
  const auto* entry = mapping_at(address);
  require(entry != nullptr);
  *static_cast<std::uint64_t*>(value) = entry->second.storage->id();
}

void get_ipc_handle(CUipcMemHandle* handle, CUdeviceptr address) {
  *handle = {};
  std::uint64_t id = 0;
  get_buffer_id(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
  std::memcpy(handle->reserved, &id, sizeof(id));
}

CUresult allocate_pitched(CUdeviceptr* address, std::size_t* pitch, std::size_t width,
                          std::size_t rows, unsigned element_bytes) {
  constexpr std::size_t kRowAlignment = 512;
  if (element_bytes != 4 && element_bytes != 8 && element_bytes != 16) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *pitch = (width + kRowAlignment - 1) / kRowAlignment * kRowAlignment;
  return MEMLANE_USUAL(cuMemAlloc, 3020)(address, *pitch * rows);
}

CUresult allocate_host(void** pointer, std::size_t bytes) {
  return MEMLANE_USUAL(cuMemHostAlloc, 2020)(pointer, bytes, 0);
}

/// The driver refuses a range that leaves its allocation, or whose allocation is gone.
CUresult check_range(const char* name, CUdeviceptr address, std::size_t bytes) {
  return serve(name, [&] {
    require_healthy(current_gpu());
    const auto* entry = mapping_at(address);
    require(entry != nullptr && address + bytes <= entry->first + entry->second.storage->size());
    return CUDA_SUCCESS;
  });
}

CUresult then_wait(CUresult result, CUstream stream) {
  return result != CUDA_SUCCESS ? result : MEMLANE_USUAL(cuStreamSynchronize, 2000)(stream);
}

CUresult copy_either(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return MEMLANE_USUAL(cuMemcpyAsync, 4000)(to, from, bytes, stream);
}

CUresult upload_async(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  if (const CUresult refusal = check_range("cuMemcpyHtoD", to, bytes)) return refusal;
  return copy_either(to, reinterpret_cast<CUdeviceptr>(from), bytes, stream);
}

CUresult download_async(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  if (const CUresult refusal = check_range("cuMemcpyDtoH", from, bytes)) return refusal;
  return copy_either(reinterpret_cast<CUdeviceptr>(to), from, bytes, stream);
}

CUresult upload(CUdeviceptr to, const void* from, std::size_t bytes) {
  return then_wait(upload_async(to, from, bytes, nullptr), nullptr);
}

CUresult download(void* to, CUdeviceptr from, std::size_t bytes) {
  return then_wait(download_async(to, from, bytes, nullptr), nullptr);
}

CUresult download_per_thread(void* to, CUdeviceptr from, std::size_t bytes) {
  return then_wait(download_async(to, from, bytes, CU_STREAM_PER_THREAD), CU_STREAM_PER_THREAD);
}

CUresult copy_rows_async(const CUDA_MEMCPY2D* shape, CUstream stream) {
  const auto first = [](CUmemorytype type, const void* host, CUdeviceptr device) {
    return type == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(host) : device;
  };
  if (shape->WidthInBytes > std::min(shape->srcPitch, shape->dstPitch)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const CUdeviceptr to = first(shape->dstMemoryType, shape->dstHost, shape->dstDevice);
  const CUdeviceptr from = first(shape->srcMemoryType, shape->srcHost, shape->srcDevice);
  CUresult result = CUDA_SUCCESS;
  for (std::size_t row = 0; row != shape->Height && result == CUDA_SUCCESS; ++row) {
    result = copy_either(to + (shape->dstY + row) * shape->dstPitch + shape->dstXInBytes,
                         from + (shape->srcY + row) * shape->srcPitch + shape->srcXInBytes,
                         shape->WidthInBytes, stream);
  }
  return result;
}

CUresult copy_rows(const CUDA_MEMCPY2D* shape) {
  serve("cuMemcpy2D", [] { return CUDA_SUCCESS; });
  return then_wait(copy_rows_async(shape, nullptr), nullptr);
}

CUresult fill_bytes(CUdeviceptr address, unsigned char value, std::size_t bytes) {
  if (const CUresult refusal = check_range("cuMemsetD8", address, bytes)) return refusal;
  return MEMLANE_USUAL(cuMemsetD8Async, 3020)(address, value, bytes, nullptr);
}

void get_total_memory(std::size_t* bytes, CUdevice device) { *bytes = gpu_at(device).capacity; }

/// Only the making of one matters to the shim.
CUresult create_green_context() { return CUDA_SUCCESS; }

void get_default_pool(CUmemoryPool* pool, CUdevice device) {
  *pool = reinterpret_cast<CUmemoryPool>(&references_of(gpu_at(device)));
}

CUresult allocate_from_pool(CUdeviceptr* address, std::size_t bytes, CUmemoryPool /*pool*/,
                            CUstream stream) {
  return MEMLANE_USUAL(cuMemAllocAsync, 11020)(address, bytes, stream);
}

template <typename Signature>
Function composed(std::string_view name, int version, Signature function) {
  return {name, version, reinterpret_cast<void*>(function)};
}
#define MEMLANE_COMPOSE(name, version, function) \
  composed<PFN_##name##_v##version>(#name, version, function)

}  // namespace

Functions program_functions() {
  return {MEMLANE_OFFER(cuDevicePrimaryCtxRetain, 7000, retain_counted),
          MEMLANE_OFFER(cuDevicePrimaryCtxRelease, 11000, release_primary),
          MEMLANE_OFFER(cuDevicePrimaryCtxReset, 11000, reset_primary),
          MEMLANE_OFFER(cuDevicePrimaryCtxGetState, 7000, get_primary_state),
          MEMLANE_OFFER(cuCtxEnablePeerAccess, 4000, enable_peer),
          MEMLANE_OFFER(cuMemGetAddressRange, 3020, get_address_range),
          MEMLANE_OFFER(cuPointerGetAttribute, 4000, get_buffer_id),
          MEMLANE_OFFER(cuIpcGetMemHandle, 4010, get_ipc_handle),
          MEMLANE_COMPOSE(cuStreamIsCapturing, 10000, is_capturing_or_faulted),
          MEMLANE_OFFER(cuDeviceTotalMem, 3020, get_total_memory),
          MEMLANE_OFFER(cuDeviceGetDefaultMemPool, 11020, get_default_pool),
          MEMLANE_COMPOSE(cuMemAllocFromPoolAsync, 11020, allocate_from_pool),
          MEMLANE_COMPOSE(cuMemAllocPitch, 3020, allocate_pitched),
          MEMLANE_COMPOSE(cuMemAllocHost, 3020, allocate_host),
          MEMLANE_COMPOSE(cuMemcpyHtoD, 3020, upload),
          MEMLANE_COMPOSE(cuMemcpyDtoH, 3020, download),
          MEMLANE_COMPOSE(cuMemcpyHtoDAsync, 3020, upload_async),
          MEMLANE_COMPOSE(cuMemcpyDtoHAsync, 3020, download_async),
          MEMLANE_COMPOSE(cuMemcpy2D, 3020, copy_rows),
          MEMLANE_COMPOSE(cuMemcpy2DAsync, 3020, copy_rows_async),
          MEMLANE_COMPOSE(cuMemsetD8, 3020, fill_bytes),
          composed("cuGreenCtxCreate", 12040, create_green_context),
          composed("cuMemcpyDtoH_ptds", 7000, download_per_thread)};
}

}  // namespace memlane::testing::fake
