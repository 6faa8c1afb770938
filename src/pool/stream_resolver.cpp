#include "pool/stream_resolver.hpp"

#include <stdexcept>

#include <memlane/error.hpp>

#include "device/cpu/cpu_backend.hpp"
#include "device/cpu/work_queue.hpp"

namespace memlane::detail {
namespace {

using Kind = CallContext::Kind;

[[noreturn]] void reject_stream(const char* operation, const Backend& theirs, const Backend& ours) {
  throw std::invalid_argument(std::string(operation) + ": the stream is on " + theirs.name() +
                              " but the pool is on " + ours.name());
}

bool can_wait_for(Backend& backend, const Stream& stream) {
  const Backend* named = Access::backend(stream);
  if (named != nullptr && named != &backend) return false;
  backend.check_stream(stream.native());
  return backend.between_captures(stream.native(), [] {}) && !WorkQueue::on_a_worker();
}

Kind kind_of(const StreamState* state) noexcept {
  if (state == nullptr) return Kind::bare;
  return state->is_exclusive() ? Kind::exclusive : Kind::owned;
}

}  // namespace

void StreamResolver::for_allocation(CallContext& call, const Stream& stream, const char* operation,
                                    ArenaState* arena) {
  StreamContext* known = recall(stream);
  if (known == nullptr) {
    return resolve(pool_.backend, call, stream, operation, Purpose::allocate, arena);
  }
  call.set_owned(*known, stream, pool_.is_cpu);
  pool_.backend.note_user(call.stream);
}

void StreamResolver::for_free(CallContext& call, const Stream& given) {
  const Stream& stream = given ? given : pool_.default_stream;
  if (StreamContext* known = recall(stream)) return call.set_owned(*known, stream, pool_.is_cpu);
  try {
    resolve(pool_.backend, call, stream, "deallocate", Purpose::release);
  } catch (const std::bad_alloc&) {
    if (call.context != nullptr || !can_wait_for(pool_.backend, stream)) throw;
    resolve_without_memory(call, stream);
  } catch (const DeviceError& error) {
    if (!pool_.backend.is_fatal(error.code())) throw;
    const PoolLock lock(pool_);
    if (failed_ == nullptr) failed_ = &pool_.contexts.open_manual();
    call.kind = Kind::captured;
    call.context = failed_;
  }
}

Stamp StreamResolver::for_use(CallContext& call, const Stream& stream, Joining joining) {
  Backend& backend = backend_of(stream);
  backend.require_usable("record_use");
  resolve(backend, call, stream, "record_use",
          joining == Joining::yes ? Purpose::release : Purpose::follow);
  return call.kind == Kind::owned ? Stamp{&call.context->timeline, kTickAtFree} : call.stamp(true);
}

void StreamResolver::resolve(Backend& backend, CallContext& call, const Stream& stream,
                             const char* operation, Purpose purpose, ArenaState* arena) {
  StreamContexts& contexts = pool_.contexts;
  if (!stream) {
    call.context = &contexts.host();
    return;
  }
  const Backend* named = Access::backend(stream);
  if (named != nullptr && named != &backend) reject_stream(operation, *named, backend);
  StreamState* state = Access::state(stream);
  call.stream = stream.native();
  call.knows_when_idle = backend.type() == DeviceType::cpu;
  if (named == nullptr && is_default_handle(call.stream)) backend.require_null_stream();
  if (state == nullptr && backend.is_default(call.stream)) {
    state = &StreamState::of_default_stream(backend);
  }

  // This comes first: asking a capturing stream for its id invalidates the capture.
  const CaptureStatus status = kind_of(state) == Kind::exclusive
                                   ? backend.capture_status_here(call.stream)
                                   : backend.capture_status(call.stream);
  if (purpose == Purpose::allocate) backend.note_user(call.stream);
  if (state == nullptr && status == CaptureStatus::none) {
    StreamId key;
    const auto ask = [&] { key = StreamId::of(backend, call.stream); };
    if (purpose == Purpose::allocate) ask();
    if (key || backend.between_captures(call.stream, ask)) {
      return resolve_bare(backend, call, key, operation);
    }
  }
  CaptureVisit visit;
  if (status == CaptureStatus::active) {
    if (state == nullptr) backend.check_stream(call.stream);
    if (purpose == Purpose::allocate) visit = {backend.join_capture(call.stream), true};
    if (purpose == Purpose::release) visit = backend.visit_capture(call.stream);
  }

  const PoolLock lock(pool_);
  StreamContext& own = state != nullptr ? contexts.open_owned(backend, call.stream, *state, self_)
                                        : contexts.park(backend, call.stream);
  if (state == nullptr) call.pinned = &own;
  if (visit.capture) {
    call.before_capture = &own;
    const StreamId key = state != nullptr ? StreamId::of(*state) : StreamId::of_handle(call.stream);
    pool_.heaps.arenas.join(call, kind_of(state), backend, visit, key, arena);
  } else if (status == CaptureStatus::invalidated && purpose != Purpose::follow) {
    call.before_capture = &own;
    call.context = &contexts.host();  // Nothing that it queues will ever run.
  } else {
    call.kind = state != nullptr ? kind_of(state) : Kind::parked;
    call.context = &own;
  }
}

void StreamResolver::resolve_bare(Backend& backend, CallContext& call, StreamId key,
                                  const char* operation) {
  StreamContexts& contexts = pool_.contexts;
  call.context = contexts.recall_pinned(key);
  if (call.context == nullptr) {
    const PoolLock lock(pool_);
    try {
      call.context = &contexts.open_bare(backend, call.stream, key);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(std::string(operation) + ": " + error.what());
    }
  }
  call.pinned = call.context;
  call.kind = Kind::bare;
  Timeline& timeline = call.context->timeline;
  if (timeline.owes_fence()) static_cast<void>(timeline.record(call.stream));
}

void StreamResolver::resolve_without_memory(CallContext& call, const Stream& stream) {
  if (kind_of(Access::state(stream)) == Kind::exclusive) {
    call.kind = Kind::exclusive;
    call.context = &pool_.contexts.unfenced();
    return;
  }
  pool_.backend.synchronize(stream.native());
  call.context = &pool_.contexts.host();
}

Backend& StreamResolver::backend_of(const Stream& stream) const {
  if (Backend* named = Access::backend(stream)) return *named;
  if (is_cpu_stream(stream.native())) return cpu_backend();
  if (is_default_handle(stream.native())) return pool_.backend;
  try {
    return Access::backend(stream.device());
  } catch (const DeviceError&) {
    if (pool_.backend.capture_status(stream.native()) != CaptureStatus::invalidated) throw;
    return pool_.backend;  // The driver does not tell then.
  }
}

void StreamResolver::stream_closing(const StreamState& state) noexcept {
  if (pool_.backend.is_lost()) return;
  const PoolLock lock(pool_);
  const StreamContext* context = pool_.contexts.close(StreamId::of(state));
  pool_.heaps.forget_user(context);
  pool_.contexts.release_closed(pool_.heaps.account.discards, context);
}

}  // namespace memlane::detail
