#include <memlane/stream.hpp>

#include <stdexcept>
#include <string>

#include <memlane/error.hpp>

#include "base/message.hpp"
#include "device/access.hpp"
#include "device/cpu/cpu_backend.hpp"
#include "device/gpus.hpp"
#include "device/host_lane.hpp"
#include "device/stream_state.hpp"

namespace memlane {
namespace {

using detail::Access;
using detail::Backend;

Backend& backend_of(const Stream& stream, const char* operation) {
  if (!stream) throw std::invalid_argument(std::string(operation) + ": this names no stream");
  if (Backend* known = Access::backend(stream)) return *known;
  if (detail::is_cpu_stream(stream.native())) return detail::cpu_backend();
  if (Backend* gpu = detail::gpu_of_stream(stream.native())) return *gpu;
  detail::cpu_backend().check_stream(stream.native());
  return detail::cpu_backend();
}

Backend& usable_backend_of(const Stream& stream, const char* operation) {
  Backend& backend = backend_of(stream, operation);
  backend.require_usable(operation);
  return backend;
}

/// For the calls that a capture cannot hold.
Backend& uncaptured_backend_of(const Stream& stream, const char* operation) {
  Backend& backend = usable_backend_of(stream, operation);
  if (backend.capture_status(stream.native()) != detail::CaptureStatus::none) {
    throw CaptureError(std::string(operation) + ": the stream on " + backend.name() +
                       " is being captured into a graph");
  }
  return backend;
}

void require_observable(const detail::NativeEvent& event, bool captured, const char* operation) {
  event.backend().require_usable(operation);
  if (captured) {
    throw CaptureError(std::string(operation) +
                       ": the event was recorded in a graph capture, where it only orders streams "
                       "that can be captured");
  }
}

}  // namespace

bool Event::ready() const {
  if (!native_) return true;
  require_observable(*native_, captured_, "Event::ready");
  return native_->ready();
}

void Event::synchronize() const {
  if (!native_) return;
  require_observable(*native_, captured_, "Event::synchronize");
  native_->synchronize();
}

Stream::Stream(const Device& device) : backend_(&Access::backend(device)) {
  backend_->require_usable("Stream");
  native_ = backend_->create_stream();
  std::shared_ptr<CUstream_st> keeper(
      native_, [backend = backend_](NativeStream stream) { backend->destroy_stream(stream); });
  state_ = std::make_shared<detail::StreamState>(*backend_, std::move(keeper));
}

Stream Stream::borrow(const Device& device, void* handle, std::shared_ptr<const void> owner,
                      detail::DefaultStream null_means) {
  Backend& backend = Access::backend(device);
  backend.require_usable("Stream::borrow");
  NativeStream native = Stream(static_cast<NativeStream>(handle), null_means).native();
  if (detail::is_default_handle(native)) backend.require_null_stream();
  if (backend.is_default(native)) return device.default_stream();
  backend.check_stream(native);
  // No owner can keep a per-thread stream within reach of other threads.
  const bool keepable =
      owner.use_count() > 0 && native != detail::handle_of(detail::DefaultStream::per_thread);
  return Access::stream(
      backend, native,
      keepable ? std::make_shared<detail::StreamState>(backend, std::move(owner)) : nullptr);
}

Stream Stream::per_thread(const Device& device) {
  return borrow(device, detail::handle_of(detail::DefaultStream::per_thread));
}

Device Stream::device() const { return Access::device(backend_of(*this, "Stream::device")); }

bool Stream::is_capturing() const {
  return usable_backend_of(*this, "Stream::is_capturing").capture_status(native_) !=
         detail::CaptureStatus::none;
}

void Stream::synchronize() const {
  Backend& backend = uncaptured_backend_of(*this, "Stream::synchronize");
  detail::join_host_lane(backend, native_);
  backend.synchronize(native_);
}

Event Stream::record() const {
  Backend& backend = usable_backend_of(*this, "Stream::record");
  std::shared_ptr<detail::NativeEvent> event = backend.create_event();
  const bool is_captured = backend.capture_status(native_) != detail::CaptureStatus::none;
  event->record(native_);
  return {std::move(event), is_captured};
}

void Stream::wait(const Event& event) const {
  Backend& backend = usable_backend_of(*this, "Stream::wait");
  if (!event.native_event()) return;
  const Backend& source = event.native_event()->backend();
  source.require_usable("Stream::wait");
  if (!backend.can_wait_for(source)) return event.synchronize();
  // Neither a CPU stream nor the legacy stream can join a capture.
  if (backend.type() == DeviceType::cpu || backend.is_default(native_)) {
    require_observable(*event.native_event(), event.was_captured(), "Stream::wait");
  } else if (!event.was_captured() && is_capturing()) {
    if (event.ready()) return;
    throw CaptureError("Stream::wait: a graph capture cannot wait for unfinished work outside it");
  }
  backend.wait(native_, *event.native_event());
}

void Stream::enqueue(std::function<void()> work) const {
  if (!work) throw std::invalid_argument("Stream::enqueue: the function is empty");
  uncaptured_backend_of(*this, "Stream::enqueue").enqueue(native_, [work = std::move(work)] {
    try {
      work();
    } catch (...) {
      detail::report_current_exception("work queued on a stream failed");
    }
  });
}

}  // namespace memlane
