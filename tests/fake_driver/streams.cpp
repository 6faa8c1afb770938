#include "fake_driver/streams.hpp"

#include "fake_driver/call.hpp"
#include "fake_driver/capture.hpp"
#include "fake_driver/handle_table.hpp"

namespace memlane::testing::fake {
namespace {

struct Marker {
  const Gpu* gpu = nullptr;
  bool is_of_created = false;
  Mark mark = {};
  /// Set, instead of the mark, if it was last recorded in a capture.
  std::shared_ptr<Capture> capture = nullptr;
  Progress point = {};
};

struct Tables {
  HandleTable<CUstream, Queue> streams;
  HandleTable<CUevent, Marker> events;
  std::vector<std::shared_ptr<Queue>> default_streams;
  std::array<Queue*, kDeviceCount> legacy{};
  std::array<Queue*, kDeviceCount> green_null{};
  std::array<Queue*, kDeviceCount> created_null{};
};

Tables& tables() {
  static auto* const instance = new Tables;
  return *instance;
}

std::shared_ptr<Queue> default_queue(std::array<Queue*, kDeviceCount>& slots, QueueKind kind) {
  Gpu& gpu = current_gpu();
  Queue*& slot = slots.at(static_cast<std::size_t>(index_of(gpu)));
  if (slot == nullptr) {
    slot = tables().default_streams.emplace_back(std::make_shared<Queue>(gpu, kind)).get();
  }
  return slot->shared_from_this();
}

void create_stream(CUstream* stream, unsigned flags) {
  const bool blocking = (flags & CU_STREAM_NON_BLOCKING) == 0;
  *stream = tables().streams.add(std::make_shared<Queue>(
      current_gpu(), blocking ? QueueKind::blocking : QueueKind::non_blocking));
}

void destroy_stream(CUstream stream) {
  const std::shared_ptr<Capture> capture = tables().streams.remove(stream)->capture;
  if (!capture) return;
  record_violation("cuStreamDestroy: the stream is being captured");
  capture->ruined = true;
}

void get_stream_context(CUstream stream, CUcontext* context) {
  const auto queue = queue_of(stream);
  require(!queue->capture || !queue->capture->ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  *context = context_of(queue->gpu, queue->context);
}

void get_green_context(CUstream stream, void** green) {
  const auto queue = queue_of(stream);
  *green = queue->context == ContextKind::green ? &queue->gpu.green : nullptr;
}

void get_stream_id(CUstream stream, unsigned long long* id) {  // NOLINT(google-runtime-int)
  const auto queue = queue_of(stream);
  forbid_while_capturing(*queue);
  *id = queue->id;
}

Mark observe_stream(CUstream stream) {
  const auto queue = queue_of(stream);
  forbid_while_capturing(*queue);
  check_unsafe_call();
  return mark_end(*queue);
}

CUresult query_stream(CUstream stream) {
  return observe_stream(stream).is_reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void synchronize_stream(CUstream stream) {
  const Mark end = observe_stream(stream);
  wait_until(end);
  drop_failed_graphs();
  require_healthy(end.queue->gpu);
}

void wait_for_event(CUstream stream, CUevent event, unsigned flags) {
  require(flags == 0);
  const auto queue = queue_of(stream);
  const auto marker = tables().events.at(event);
  check_usable(*queue);
  if (marker->capture) return follow_in_capture(*queue, marker->capture, marker->point);
  if (queue->capture && marker->mark.queue) {
    ruin(*queue->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  if (!marker->mark.is_reached()) push(*queue, {}, {marker->mark});
}

void create_event(CUevent* event, unsigned /*flags*/) {
  *event = tables().events.add(std::make_shared<Marker>(
      Marker{&current_gpu(), this_thread().context == ContextKind::created}));
}

void destroy_event(CUevent event) { tables().events.remove(event); }

void record_event(CUevent event, CUstream stream) {
  const auto queue = queue_of(stream);
  const auto marker = tables().events.at(event);
  if (marker->gpu != &queue->gpu ||
      marker->is_of_created != (queue->context == ContextKind::created)) {
    refuse_misuse("the event and the stream are of different contexts", CUDA_ERROR_INVALID_HANDLE);
  }
  check_usable(*queue);
  check_no_race_with_capture(*queue);
  if (queue->capture) {
    *marker = {marker->gpu,
               marker->is_of_created,
               {},
               queue->capture,
               queue->capture->progress[queue->id]};
  } else {
    *marker = {marker->gpu, marker->is_of_created, mark_end(*queue)};
  }
}

/// A copy, because the event may be recorded again or destroyed during a wait.
Marker observe_event(CUevent event) {
  const auto marker = tables().events.at(event);
  if (marker->capture) ruin(*marker->capture, CUDA_ERROR_CAPTURED_EVENT);
  check_unsafe_call();
  require_healthy(*marker->gpu);
  return *marker;
}

CUresult query_event(CUevent event) {
  return observe_event(event).mark.is_reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void synchronize_event(CUevent event) {
  const Marker marker = observe_event(event);
  wait_until(marker.mark);
  require_healthy(*marker.gpu);
}

}  // namespace

std::shared_ptr<Queue> queue_of(CUstream stream) {
  thread_local std::array<std::array<Queue*, kDeviceCount>, 3> per_thread{};  // By `ContextKind`.
  const ContextKind context = this_thread().context;
  if (stream == CU_STREAM_PER_THREAD) {
    return default_queue(per_thread.at(static_cast<std::size_t>(context)), QueueKind::blocking);
  }
  if (stream == CU_STREAM_LEGACY || stream == nullptr) {
    if (context == ContextKind::primary) return default_queue(tables().legacy, QueueKind::legacy);
    return default_queue(
        context == ContextKind::green ? tables().green_null : tables().created_null,
        QueueKind::non_blocking);
  }
  return tables().streams.at(stream);
}

std::size_t live_streams() { return tables().streams.size(); }

std::size_t live_events() { return tables().events.size(); }

Functions stream_functions() {
  return {
      MEMLANE_OFFER(cuStreamCreate, 2000, create_stream),
      MEMLANE_OFFER(cuStreamDestroy, 4000, destroy_stream),
      MEMLANE_OFFER(cuStreamGetCtx, 9020, get_stream_context),
      // Toolkits before 12.4 lack the signature.
      Entry<CUresult (*)(CUstream, void**), get_green_context>::offer("cuStreamGetGreenCtx", 12040),
      MEMLANE_OFFER(cuStreamGetId, 12000, get_stream_id),
      MEMLANE_OFFER(cuStreamQuery, 2000, query_stream),
      MEMLANE_OFFER(cuStreamSynchronize, 2000, synchronize_stream),
      MEMLANE_OFFER(cuStreamWaitEvent, 3020, wait_for_event),
      MEMLANE_OFFER(cuEventCreate, 2000, create_event),
      MEMLANE_OFFER(cuEventDestroy, 4000, destroy_event),
      MEMLANE_OFFER(cuEventRecord, 2000, record_event),
      MEMLANE_OFFER(cuEventQuery, 2000, query_event),
      MEMLANE_OFFER(cuEventSynchronize, 2000, synchronize_event)};
}

}  // namespace memlane::testing::fake
