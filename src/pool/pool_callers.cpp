// From the stream that a call names to its lane.
#include <stdexcept>

#include <memlane/error.hpp>

#include "device/cpu/cpu_backend.hpp"
#include "device/cpu/work_queue.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail {
namespace {

/// A free tries again only if a capture has ended within a microsecond or so of its look.
constexpr int kMostAttempts = 16;

[[noreturn]] void reject_stream(const char* operation, const Backend& theirs, const Backend& ours) {
  throw std::invalid_argument(std::string(operation) + ": the stream is on " + theirs.name() +
                              " but the pool is on " + ours.name());
}

bool can_wait_for(Backend& backend, const Stream& stream) {
  const Backend* named = Access::backend(stream);
  if (named != nullptr && named != &backend) return false;
  backend.check_stream(stream.native());
  return backend.approach(stream.native(), Joining::no) == CaptureStatus::none &&
         !WorkQueue::on_a_worker();
}

}  // namespace

void PoolCore::identify(Backend& backend, Caller& caller, const Stream& stream,
                        const char* operation, Purpose purpose, ArenaState* arena) {
  if (!stream) {
    caller.lane = &lanes_.host();
    return;
  }
  const Backend* named = Access::backend(stream);
  if (named != nullptr && named != &backend) reject_stream(operation, *named, backend);
  StreamState* state = Access::state(stream);
  caller.stream = stream.native();
  caller.knows_when_idle = backend.type() == DeviceType::cpu;
  caller.unfenced = &lanes_.unfenced();
  if (named == nullptr && is_default_handle(caller.stream)) backend.require_null_stream();
  if (state == nullptr && backend.is_default(caller.stream)) {
    state = &StreamState::of_default_stream(backend);
  }
  const Caller::Kind sort = state == nullptr        ? Caller::Kind::bare
                            : state->is_exclusive() ? Caller::Kind::exclusive
                                                    : Caller::Kind::kept;

  // This comes first: asking a capturing stream for its id ruins the capture.
  std::optional<CaptureStatus> status = backend.capture_status(caller.stream);
  if (purpose == Purpose::allocate) {
    backend.note_user(caller.stream, status != CaptureStatus::none);
  } else if (state == nullptr || status != CaptureStatus::none) {
    status = backend.approach(caller.stream, Joining::yes);
  }
  if (state == nullptr && status == CaptureStatus::none) {
    return identify_bare(backend, caller, operation);
  }
  // The driver will not name the context of a stream whose capture is ruined.
  if (state == nullptr && status == CaptureStatus::active) backend.check_stream(caller.stream);

  const Guard guard(*this);
  Lane& own = state != nullptr ? lanes_.open_kept(backend, caller.stream, *state, weak_from_this())
                               : lanes_.park(backend, caller.stream);
  if (status.value_or(CaptureStatus::none) == CaptureStatus::none) {
    caller.kind = sort == Caller::Kind::kept ? sort : Caller::Kind::exclusive;
    caller.lane = &own;
    return;
  }
  caller.before_capture = &own;
  if (status == CaptureStatus::invalidated) {
    caller.lane = &lanes_.host();  // Nothing that it queues will ever run.
    return;
  }
  const std::uint64_t key =
      state != nullptr ? Lanes::key_of(*state) : Lanes::handle_key(caller.stream);
  stock_.arenas.join(caller, sort, backend, key, arena);
}

void PoolCore::identify_bare(Backend& backend, Caller& caller, const char* operation) {
  const std::uint64_t key = Lanes::key_of(backend, backend.stream_id(caller.stream));
  caller.lane = lanes_.recall_pinned(key);
  if (caller.lane == nullptr) {
    const Guard guard(*this);
    try {
      caller.lane = &lanes_.open_bare(backend, caller.stream, key);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(std::string(operation) + ": " + error.what());
    }
  }
  caller.kind = Caller::Kind::bare;
  // `record_use` may have opened the lane, for a stream of another device.
  const Backend& theirs = *caller.lane->timeline.backend();
  if (&theirs != &backend) reject_stream(operation, theirs, backend);
  if (lanes_.has_parked()) {
    const Guard guard(*this);
    lanes_.unpark(caller.stream);
  }
}

Backend& PoolCore::backend_of(const Stream& stream) const {
  if (Backend* named = Access::backend(stream)) return *named;
  if (is_cpu_stream(stream.native())) return cpu_backend();
  const bool tells_its_device =
      stream.native() != handle_of(DefaultStream::legacy) &&
      stream.native() != handle_of(DefaultStream::per_thread) &&
      backend_.capture_status(stream.native()) != CaptureStatus::invalidated;
  return tells_its_device ? Access::backend(stream.device()) : backend_;
}

void PoolCore::identify_for_free(Caller& caller, const Stream& given, int attempt) {
  const Stream& stream = given ? given : default_stream_;
  try {
    identify(backend_, caller, stream, "deallocate", Purpose::release);
  } catch (const CaptureError&) {
    // Another thread has just ended the stream's capture, or ruined it.
    if (attempt == kMostAttempts) throw;
    caller.before_capture = nullptr;
    identify_for_free(caller, given, attempt + 1);
  } catch (const std::bad_alloc&) {
    if (caller.lane != nullptr || !can_wait_for(backend_, stream)) throw;
    const StreamState* state = Access::state(stream);
    const bool is_exclusive = state != nullptr && state->is_exclusive();
    if (!is_exclusive) backend_.synchronize(stream.native());
    caller.kind = is_exclusive ? Caller::Kind::exclusive : Caller::Kind::host;
    caller.lane = is_exclusive ? &lanes_.unfenced() : &lanes_.host();
  } catch (const DeviceError& error) {
    if (!backend_.is_fatal(error.code())) throw;
    const Guard guard(*this);
    if (failed_lane_ == nullptr) failed_lane_ = &lanes_.open_captured();
    caller.kind = Caller::Kind::captured;
    caller.lane = failed_lane_;
  }
}

void PoolCore::share_with_capture(ArenaState& arena, const Stream& stream) {
  constexpr const char* kOperation = "Arena::share_with_capture";
  backend_.require_usable(kOperation);
  Caller caller;
  identify(backend_, caller, stream, kOperation, Purpose::allocate, &arena);
  if (caller.kind != Caller::Kind::captured) {
    throw std::invalid_argument(std::string(kOperation) + ": the stream is not being captured");
  }
}

void PoolCore::stream_closing(std::uint64_t serial) noexcept {
  if (backend_.is_lost()) return;
  const Guard guard(*this);
  const Lane* lane = lanes_.close(serial);
  stock_.forget_user(lane);
  lanes_.release_closed(stock_.ledger.discards, lane);
}

}  // namespace memlane::detail
