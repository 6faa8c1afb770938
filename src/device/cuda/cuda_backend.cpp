#include "device/cuda/cuda_backend.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "base/at_scope_end.hpp"
#include "base/message.hpp"
#include "device/cpu/cpu_backend.hpp"
#include "device/cpu/host_memory.hpp"
#include "device/cpu/memory_files.hpp"
#include "device/cuda/pinning.hpp"
#include "device/gpus.hpp"

namespace memlane::detail::cuda {
namespace {

class CudaEvent final : public NativeEvent {
 public:
  explicit CudaEvent(CudaBackend& backend) : NativeEvent(backend), context_(backend.context()) {
    const CallScope scope(context_);
    context_.check(context_.driver().cuEventCreate(&handle_, CU_EVENT_DISABLE_TIMING),
                   "cuEventCreate");
  }

  ~CudaEvent() override {
    context_.release([&] { return context_.driver().cuEventDestroy(handle_); });
  }

  [[nodiscard]] CUevent handle() const noexcept { return handle_; }

  void record(NativeStream stream) override {
    const StreamScope scope(context_, stream);
    context_.check(context_.driver().cuEventRecord(handle_, stream), "cuEventRecord");
  }

  [[nodiscard]] bool ready() const override {
    const RelaxedScope relaxed(context_);
    const CUresult result = context_.driver().cuEventQuery(handle_);
    if (result == CUDA_ERROR_NOT_READY) return false;
    context_.check(result, "cuEventQuery");
    return true;
  }

  void synchronize() const override {
    const RelaxedScope relaxed(context_);
    context_.check(context_.driver().cuEventSynchronize(handle_), "cuEventSynchronize");
  }

 private:
  const Context& context_;
  CUevent handle_ = nullptr;
};

CUdeviceptr address_of(const void* pointer) noexcept {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

CUcontext context_of(const Backend& gpu) {
  return static_cast<const CudaBackend&>(gpu).context().handle();
}

}  // namespace

CudaBackend::CudaBackend(const Driver& driver, int index) noexcept
    : Gpu(index), driver_(driver), context_(driver, *this) {}

bool CudaBackend::is_fatal(int code) const noexcept {
  // The errors that stick to a context, by number because older toolkits lack some of the names.
  constexpr std::array kSticky = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  return means_gone(code) || std::find(kSticky.begin(), kSticky.end(), code) != kSticky.end();
}

std::string CudaBackend::model() const {
  std::array<char, 256> name{};
  context_.check(driver_.cuDeviceGetName(name.data(), name.size() - 1, context_.device()),
                 "cuDeviceGetName");
  return name.data();
}

MemInfo CudaBackend::mem_info() const { return gpu_memory_info(context_); }

MemorySource& CudaBackend::memory(MemoryKind kind) {
  if (kind == MemoryKind::host) return host_memory();
  if (kind == MemoryKind::shared) return memory_files();
  if (kind == MemoryKind::pinned) return pinned_memory_;
  return kind == MemoryKind::managed ? managed_memory_ : device_memory_;
}

NativeStream CudaBackend::create_stream() {
  const CallScope scope(context_);
  CUstream stream = nullptr;
  context_.check(driver_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
  note_new(stream);
  return stream;
}

void CudaBackend::destroy_stream(NativeStream stream) noexcept {
  context_.release([&] { return driver_.cuStreamDestroy(stream); });
}

bool CudaBackend::is_default(NativeStream stream) const noexcept {
  return stream == CU_STREAM_LEGACY;
}

bool CudaBackend::is_current_on_this_gpu() const {
  CUdevice device = 0;
  context_.check(driver_.cuCtxGetDevice(&device), "cuCtxGetDevice");
  return device == context_.device();
}

bool CudaBackend::owns_null_stream() const {
  CUcontext current = current_context(context_);
  return current == nullptr || current == context_.handle() || !is_current_on_this_gpu();
}

CUcontext CudaBackend::owner_of(NativeStream stream) const {
  CUcontext owner = nullptr;
  const CUresult result = driver_.cuStreamGetCtx(stream, &owner);
  if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return nullptr;
  context_.check(result, "cuStreamGetCtx");
  return owner;
}

bool CudaBackend::is_foreign(NativeStream stream) const {
  if (is_default_handle(stream)) return !owns_null_stream();
  if (is_cpu_stream(stream)) return true;
  CUcontext owner = owner_of(stream);
  if (owner == nullptr || owner == context_.handle()) return false;
  // A green context is a part of the primary one: they share their events and kernels.
  const CurrentScope its_own(context_, owner);
  void* green = nullptr;
  if (driver_.cuStreamGetGreenCtx != nullptr && is_current_on_this_gpu()) {
    context_.check(driver_.cuStreamGetGreenCtx(stream, &green), "cuStreamGetGreenCtx");
  }
  return green == nullptr;
}

void CudaBackend::check_stream(NativeStream stream) const {
  if (is_default_handle(stream) || !is_foreign(stream)) return;
  throw std::invalid_argument("stream " + describe_pointer(stream) + " is not a stream of " +
                              name() + "'s primary context, or of a green one in it");
}

std::uint64_t CudaBackend::stream_id(NativeStream stream) const {
  // The driver is not asked, since any use of this stream can ruin a blocking stream's capture.
  if (stream == CU_STREAM_LEGACY) return UINT64_MAX - static_cast<std::uint64_t>(index());
  const CurrentScope current(context_, stream);
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type
  context_.check(driver_.cuStreamGetId(stream, &id), "cuStreamGetId");
  return id;
}

bool CudaBackend::known_idle(NativeStream /*stream*/) const { return false; }

void CudaBackend::synchronize(NativeStream stream) {
  {
    const RelaxedScope relaxed(context_);
    const StreamScope scope(context_, stream);
    context_.check(driver_.cuStreamSynchronize(stream), "cuStreamSynchronize");
  }
  host_calls_.sweep();
}

std::shared_ptr<const void> CudaBackend::use_context(NativeStream stream,
                                                     const std::weak_ptr<const void>& graph) {
  if (is_lost()) return nullptr;
  const auto use_current = [&] {
    return owns_null_stream() ? nullptr : other_contexts_.use_current(graph);
  };
  std::shared_ptr<const void> current = use_current();
  if (is_default_handle(stream) || !is_foreign(stream)) return current;
  const CurrentScope its_own(context_, owner_of(stream));
  return use_current();
}

bool CudaBackend::is_in_primary_context(NativeStream stream) const {
  return owns_null_stream() && (is_default_handle(stream) || !is_foreign(stream));
}

void CudaBackend::drain() {
  try {
    if (!owns_null_stream()) drain_current_context(context_);
  } catch (const DeviceError& error) {
    if (!means_gone(error.code())) throw;  // A context that is destroyed has no work left.
  }
  other_contexts_.drain();
  const CurrentScope primary(context_);
  drain_current_context(context_);
}

bool CudaBackend::follow_foreign(NativeStream stream, NativeStream foreign) {
  const RelaxedScope relaxed(context_);
  const CurrentScope its_own(context_, is_default_handle(foreign) ? nullptr : owner_of(foreign));
  static_cast<void>(use_current_context());  // For a barrier, if it cannot be followed.
  CUevent event = nullptr;
  context_.check(driver_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
  const AtScopeEnd destroy([&] { driver_.cuEventDestroy(event); });
  const auto record = [&] {
    context_.check(driver_.cuEventRecord(event, foreign), "cuEventRecord");
  };
  if (is_default_handle(foreign)) {
    // The watch would ask about the primary context's.
    CUstreamCaptureStatus status{};
    const CUresult result = driver_.cuStreamIsCapturing(foreign, &status);
    if (result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE) return false;
    record();
  } else if (!capture_watch_.between_captures(foreign, record)) {
    return false;
  }
  const CurrentScope primary(context_);
  context_.check(driver_.cuStreamWaitEvent(stream, event, 0), "cuStreamWaitEvent");
  return true;
}

void CudaBackend::enqueue(NativeStream stream, std::function<void()> work) {
  const StreamScope scope(context_, stream);
  host_calls_.enqueue(context_, stream, std::move(work));
}

std::shared_ptr<NativeEvent> CudaBackend::create_event() {
  return std::make_shared<CudaEvent>(*this);
}

void CudaBackend::wait(NativeStream stream, const NativeEvent& event) {
  const StreamScope scope(context_, stream);
  context_.check(
      driver_.cuStreamWaitEvent(stream, static_cast<const CudaEvent&>(event).handle(), 0),
      "cuStreamWaitEvent");
}

CaptureStatus CudaBackend::capture_status(NativeStream stream) const {
  if (stream == CU_STREAM_LEGACY) return CaptureStatus::none;  // It cannot be captured.
  return cuda::capture_status(context_, stream);
}

CaptureStatus CudaBackend::capture_status_here(NativeStream stream) const {
  if (stream != CU_STREAM_PER_THREAD || owns_null_stream()) return capture_status(stream);
  try {
    return current_capture_status(context_, stream);
  } catch (const DeviceError& error) {
    if (error.code() != CUDA_ERROR_INVALID_HANDLE) throw;
    return CaptureStatus::none;  // A green context may have no such stream.
  }
}

CUcontext CudaBackend::capturing_context(NativeStream stream) const {
  if (!is_foreign(stream)) return context_.handle();
  if (is_default_handle(stream)) {
    // In memlane's own calls, the handle means the primary context's stream.
    return known_not_capturing(stream) ? context_.handle() : current_context(context_);
  }
  CUcontext owner = owner_of(stream);
  if (owner == nullptr) return context_.handle();  // Joining it fails anyway.
  const CurrentScope its_own(context_, owner);
  return is_current_on_this_gpu() ? owner : nullptr;
}

bool CudaBackend::known_not_capturing(NativeStream stream) const noexcept {
  CUstreamCaptureStatus status{};
  return stream == CU_STREAM_LEGACY ||
         (driver_.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
          status == CU_STREAM_CAPTURE_STATUS_NONE);
}

std::shared_ptr<GraphCapture> CudaBackend::join_capture(NativeStream stream) {
  CUcontext owner = capturing_context(stream);
  if (owner == nullptr) return gpu_of_stream(stream)->join_capture(stream);
  capture_watch_.note_own_capture(stream);
  return joined_.join(stream, owner);
}

CaptureVisit CudaBackend::visit_capture(NativeStream stream) {
  CUcontext owner = capturing_context(stream);
  if (owner == nullptr) return gpu_of_stream(stream)->visit_capture(stream);
  CaptureVisit visit = joined_.visit(stream, owner);
  if (!visit.is_member) capture_watch_.note_capture(stream, !visit.capture);
  return visit;
}

void CudaBackend::copy(Location to, Location from, std::size_t bytes, NativeStream stream) {
  const CallScope call(context_);
  const StreamScope scope(context_, stream);
  // Pool pages are mapped for their own GPU only, and the peer copy does not need more.
  if (to.gpu != nullptr && from.gpu != nullptr && to.gpu != from.gpu) {
    context_.check(
        driver_.cuMemcpyPeerAsync(address_of(to.pointer), context_of(*to.gpu),
                                  address_of(from.pointer), context_of(*from.gpu), bytes, stream),
        "cuMemcpyPeerAsync");
    return;
  }
  context_.check(
      driver_.cuMemcpyAsync(address_of(to.pointer), address_of(from.pointer), bytes, stream),
      "cuMemcpyAsync");
}

void CudaBackend::fill(void* pointer, std::byte value, std::size_t bytes, NativeStream stream) {
  const CallScope call(context_);
  const StreamScope scope(context_, stream);
  context_.check(driver_.cuMemsetD8Async(address_of(pointer), static_cast<unsigned char>(value),
                                         bytes, stream),
                 "cuMemsetD8Async");
}

const Kernels* CudaBackend::kernels() {
  return context_.kernel_module() != nullptr ? &kernels_ : nullptr;
}

bool CudaBackend::reaches_pageable_memory() const {
  return reaches_pageable_memory_.get([&] {
    return context_.attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) !=
           0;
  });
}

void CudaBackend::pin(const void* pointer, std::size_t bytes) {
  pin_range(context_, pointer, bytes);
}

void CudaBackend::unpin(const void* pointer) noexcept { unpin_range(context_, pointer); }

}  // namespace memlane::detail::cuda
