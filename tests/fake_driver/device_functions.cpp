// Start-up, error names, devices and contexts.
#include <algorithm>
#include <cstdio>
#include <utility>

#include "fake_driver/call.hpp"
#include "fake_driver/capture.hpp"
#include "fake_driver/scheduler.hpp"

namespace memlane::testing::fake {
namespace {

struct ErrorText {
  CUresult result;
  const char* name;
  const char* meaning;
};

#define MEMLANE_ERROR(result, meaning) \
  ErrorText { result, #result, meaning }
constexpr std::array kErrors = {
    MEMLANE_ERROR(CUDA_SUCCESS, "no error"),
    MEMLANE_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    MEMLANE_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    MEMLANE_ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    MEMLANE_ERROR(CUDA_ERROR_DEINITIALIZED, "driver shutting down"),
    MEMLANE_ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    MEMLANE_ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    MEMLANE_ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    MEMLANE_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    MEMLANE_ERROR(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    MEMLANE_ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
    MEMLANE_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    MEMLANE_ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    MEMLANE_ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the range is already mapped"),
    MEMLANE_ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the range is not registered"),
    MEMLANE_ERROR(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    MEMLANE_ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    MEMLANE_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    MEMLANE_ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture failed earlier"),
    MEMLANE_ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, "it would merge two captures"),
    MEMLANE_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    MEMLANE_ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "dependency on uncaptured work"),
    MEMLANE_ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would join a capture"),
    MEMLANE_ERROR(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture"),
    MEMLANE_ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef MEMLANE_ERROR

const ErrorText& text_of(CUresult result) {
  const auto* text = std::ranges::find(kErrors, result, &ErrorText::result);
  require(text != kErrors.end());
  return *text;
}

void get_error_name(CUresult result, const char** name) { *name = text_of(result).name; }

void get_error_string(CUresult result, const char** meaning) { *meaning = text_of(result).meaning; }

void init(unsigned flags) {
  require(flags == 0);
  core().started = true;
}

void get_device_count(int* count) { *count = kDeviceCount; }

void get_device(CUdevice* device, int ordinal) { *device = index_of(gpu_at(ordinal)); }

void get_device_name(char* name, int length, CUdevice device) {
  std::snprintf(name, static_cast<std::size_t>(length), "Fake GPU %d", index_of(gpu_at(device)));
}

void get_device_uuid(CUuuid* uuid, CUdevice device) {
  *uuid = {{'G', 'P', 'U', static_cast<char>(index_of(gpu_at(device)))}};
}

void get_attribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  static_cast<void>(gpu_at(device));
  constexpr int kNearestHostNode = 134;  // Toolkits before 12.2 lack the name.
  if (attribute == kNearestHostNode) return static_cast<void>(*value = -1);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      *value = core().settings.virtual_memory ? 1 : 0;
      return;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
      *value = core().settings.pageable_access ? 1 : 0;
      return;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = core().settings.file_cache ? 1 : 0; return;
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: *value = 1; return;
    default: refuse_misuse("the fake does not model this attribute", CUDA_ERROR_INVALID_VALUE);
  }
}

void can_access_peer(int* can, CUdevice device, CUdevice peer) {
  *can = &gpu_at(device) != &gpu_at(peer) && core().settings.connected ? 1 : 0;
}

void retain_primary_context(CUcontext* context, CUdevice device) {
  *context = reinterpret_cast<CUcontext>(&gpu_at(device));
}

void get_current(CUcontext* context) {
  const ThreadState& thread = this_thread();
  *context = thread.current != nullptr ? context_of(*thread.current, thread.context) : nullptr;
}

void set_current(CUcontext context) {
  this_thread().current = context != nullptr ? &gpu_of(context) : nullptr;
  this_thread().context = ContextKind::primary;
  for (const auto kind : {ContextKind::green, ContextKind::created}) {
    if (context != nullptr && context == context_of(gpu_of(context), kind))
      this_thread().context = kind;
  }
}

/// There is no stack of contexts, so it takes the current one's place.
void create_context(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  static constinit std::uint64_t last_id = std::uint64_t{1} << 32;
  Gpu& gpu = gpu_at(device);
  if (gpu.created != 0) refuse_misuse("the fake models one such context", CUDA_ERROR_NOT_SUPPORTED);
  gpu.created = ++last_id;
  set_current(*context = context_of(gpu, ContextKind::created));
}

/// Its pinned chunks go with it. Its streams and events stay, unlike the driver's.
void destroy_context(CUcontext context) {
  Gpu& gpu = gpu_of(context);
  require(context == context_of(gpu, ContextKind::created), CUDA_ERROR_INVALID_CONTEXT);
  wait_for_device(gpu, ContextKind::created);
  std::erase_if(address_space().mappings, [&](const auto& entry) {
    const Mapping& mapping = entry.second;
    const bool is_its = mapping.context == ContextKind::created &&
                        mapping.storage->origin() == Origin::pinned_chunk &&
                        mapping.maker == index_of(gpu);
    if (is_its) address_space().host_bytes -= mapping.storage->size();
    return is_its;
  });
  gpu.created = 0;
  if (this_thread().context == ContextKind::created) set_current(nullptr);
}

void get_context_id(CUcontext context, unsigned long long* id) {  // NOLINT(google-runtime-int)
  Gpu& gpu = gpu_of(context);
  *id = context == context_of(gpu, ContextKind::created)
            ? gpu.created
            : 1 + gpu.resets * kDeviceCount + static_cast<std::uint64_t>(index_of(gpu));
}

void get_context_device(CUdevice* device) { *device = index_of(current_gpu()); }

void synchronize_context() {
  const Gpu& gpu = current_gpu();
  forbid_while_capturing(gpu);
  wait_for_device(gpu);
  require_healthy(gpu);
}

void exchange_capture_mode(CUstreamCaptureMode* mode) {
  std::swap(*mode, this_thread().capture_mode);
}

}  // namespace

Functions device_functions() {
  return {MEMLANE_OFFER(cuGetErrorName, 6000, get_error_name),
          MEMLANE_OFFER(cuGetErrorString, 6000, get_error_string),
          MEMLANE_OFFER(cuInit, 2000, init),
          MEMLANE_OFFER(cuDeviceGetCount, 2000, get_device_count),
          MEMLANE_OFFER(cuDeviceGet, 2000, get_device),
          MEMLANE_OFFER(cuDeviceGetName, 2000, get_device_name),
          MEMLANE_OFFER(cuDeviceGetUuid, 11040, get_device_uuid),
          MEMLANE_OFFER(cuDeviceGetAttribute, 2000, get_attribute),
          MEMLANE_OFFER(cuDeviceCanAccessPeer, 4000, can_access_peer),
          MEMLANE_OFFER(cuDevicePrimaryCtxRetain, 7000, retain_primary_context),
          MEMLANE_OFFER(cuCtxGetCurrent, 4000, get_current),
          MEMLANE_OFFER(cuCtxSetCurrent, 4000, set_current),
          MEMLANE_OFFER(cuCtxCreate, 3020, create_context),
          MEMLANE_OFFER(cuCtxDestroy, 4000, destroy_context),
          MEMLANE_OFFER(cuCtxGetId, 12000, get_context_id),
          MEMLANE_OFFER(cuCtxGetDevice, 2000, get_context_device),
          MEMLANE_OFFER(cuCtxSynchronize, 2000, synchronize_context),
          MEMLANE_OFFER(cuThreadExchangeStreamCaptureMode, 10010, exchange_capture_mode)};
}

}  // namespace memlane::testing::fake
