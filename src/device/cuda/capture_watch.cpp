#include "device/cuda/capture_watch.hpp"

#include <utility>

#include "base/backoff.hpp"
#include "device/cuda/context_lock.hpp"

namespace memlane::detail::cuda {
namespace {

using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;

/// Shows a thread that captures again and again, and is no delay to speak of.
constexpr auto kGlance = 200us;
/// Long enough to sleep in. A thread that shares this one's core is then caught at any point, and
/// not only where it yields.
constexpr auto kGlanceAfterContest = 5ms;
constexpr auto kUnbrokenLook = 40us;
/// Most captures are over by then. One that is not may well be waiting for this very call.
constexpr auto kLongestCaptureAwaited = 20ms;
/// A thread that has waited in vain does not do so again for every block that it frees.
constexpr auto kJoinLasts = 100ms;
/// Captures come in bursts, as when a server records a graph for each batch size.
constexpr auto kContestLasts = 1000ms;
/// For a stream on which another thread has been seen to end a capture. On a busy machine, a second
/// of its further captures can all go unseen. The legacy stream has too many users for this.
constexpr auto kRivalLasts = 30'000ms;

bool is_this_thread(const std::atomic<std::thread::id>& thread) noexcept {
  return thread.load(std::memory_order_relaxed) == std::this_thread::get_id();
}

bool is_past(std::chrono::steady_clock::time_point time) noexcept {
  return time == std::chrono::steady_clock::time_point() ||
         std::chrono::steady_clock::now() >= time;
}

}  // namespace

void CaptureWatch::note_new(CUstream stream) noexcept {
  note_user(stream, false);
  // The driver reuses handles, and the last stream's captures say nothing about this one.
  History& history = history_of(stream);
  if (history.newest.exchange(stream) != stream) return;
  history.capturer = std::thread::id();
  history.captured_until = Clock::time_point();
  history.contested_until = Clock::time_point();
}

void CaptureWatch::note_user(CUstream stream, bool in_capture) noexcept {
  History& history = history_of(stream);
  if (!is_this_thread(history.user)) {
    history.user = std::this_thread::get_id();
    history.capturer = std::thread::id();
  }
  if (!in_capture) return;
  history.capture = capture_on(stream);
  // A blocking stream's capture is one of the legacy stream too.
  history.capturer = legacy_.capturer = std::this_thread::get_id();
  history.captured_until = Clock::now() + kContestLasts;
}

bool CaptureWatch::between_captures(CUstream stream, FunctionRef touch) {
  bool is_free = false;
  if (stream == CU_STREAM_PER_THREAD) {  // No other thread can name it.
    is_free = !is_capturing(stream);
  } else if (is_under_lock(stream)) {
    run_locked(context_, [&] {
      is_free = !is_capturing(stream);
      if (is_free) touch();
    });
    return is_free;
  } else {
    is_free = seems_quiet(stream);
  }
  if (is_free) touch();
  return is_free;
}

CaptureRole CaptureWatch::role_in_capture(CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) return CaptureRole::member;
  History& history = history_of(stream);
  history.captured_until = Clock::now() + kContestLasts;
  if (is_this_thread(history.capturer)) {
    if (capture_on(stream) == history.capture) return CaptureRole::member;
    history.capturer = std::thread::id();
  }
  if (outlasts_a_wait(stream, history)) return CaptureRole::guest;
  history.user = history.capturer = std::thread::id();
  history.contested_until = Clock::now() + kRivalLasts;
  history.needs_glance = true;
  return CaptureRole::outsider;
}

bool CaptureWatch::is_under_lock(CUstream stream) const {
  if (!can_lock(context_)) return false;
  if (stream == CU_STREAM_LEGACY) return true;
  CUcontext owner = nullptr;
  // It fails for a capture that is invalidated.
  return context_.driver().cuStreamGetCtx(stream, &owner) != CUDA_SUCCESS ||
         owner == context_.handle();
}

bool CaptureWatch::seems_quiet(CUstream stream) {
  const bool is_legacy = stream == CU_STREAM_LEGACY;  // Every thread uses it.
  History& history = history_of(stream);
  bool is_busy = is_capturing(stream);
  if (!is_busy && !is_legacy && is_this_thread(history.user)) return true;
  if (!is_busy && history.needs_glance) {
    const Clock::time_point contested_until = history.contested_until;
    if (!is_past(contested_until)) return false;
    const bool was_contested = contested_until != Clock::time_point();
    if (was_contested && !is_legacy && !is_past(history.captured_until)) return false;
    is_busy = !stays(stream, false, was_contested ? kGlanceAfterContest : kGlance);
  }
  if (is_busy) {
    history.captured_until = Clock::now() + kContestLasts;
    if (is_legacy && !is_this_thread(history.capturer) && !stays(stream, true, kGlance)) {
      history.capturer = std::thread::id();
      history.contested_until = Clock::now() + kContestLasts;
      history.needs_glance = true;
    }
    return false;
  }
  if (history.needs_glance && Clock::now() >= history.contested_until.load()) {
    history.needs_glance = false;
  }
  if (std::thread::id nobody; !history.needs_glance && history.user.load() == nobody) {
    history.user.compare_exchange_strong(nobody, std::this_thread::get_id());
  }
  return is_this_thread(is_legacy ? history.capturer : history.user) ||
         is_past(history.captured_until);
}

bool CaptureWatch::outlasts_a_wait(CUstream stream, const History& history) const {
  /// What this thread found when it last waited for another's capture to end.
  struct Finding {
    CUstream stream = nullptr;
    bool has_ended = false;
    Clock::time_point until;
  };
  static constinit thread_local Finding last;
  // A thread under whose call a capture has ended is not one that the next capture waits for.
  const bool is_known = last.stream == stream && Clock::now() < last.until;
  if (is_known && last.has_ended) return false;
  const bool is_likely = is_known || is_this_thread(history.user);
  const bool has_ended = !stays(stream, true, is_likely ? kGlance : kLongestCaptureAwaited);
  if (has_ended || !is_likely) {
    last = {stream, has_ended, Clock::now() + (has_ended ? kContestLasts : kJoinLasts)};
  }
  return !has_ended;
}

CaptureWatch::History& CaptureWatch::history_of(CUstream stream) noexcept {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  if (stream == CU_STREAM_LEGACY) return legacy_;
  return histories_[reinterpret_cast<std::uint64_t>(stream) * kGoldenRatio >> (64 - kHistoryBits)];
}

bool CaptureWatch::is_capturing(CUstream stream) const {
  const CurrentScope current(context_, stream);
  CUstreamCaptureStatus status{};
  const CUresult result = context_.driver().cuStreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  context_.check(result, "cuStreamIsCapturing");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

std::uint64_t CaptureWatch::capture_on(CUstream stream) const noexcept {
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  const CUresult result =
      context_.driver().cuStreamGetCaptureInfo(stream, &status, &id, nullptr, nullptr, nullptr);
  return result == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id : 0;
}

bool CaptureWatch::stays(CUstream stream, bool in_capture, Clock::duration duration) const {
  const Clock::time_point end = Clock::now() + duration;
  const auto has_changed = [&] { return is_capturing(stream) != in_capture; };
  for (Backoff backoff; Clock::now() < end; backoff.pause()) {
    if (has_changed()) return false;
  }
  // One capture can give way to the next while this thread is not running, so it ends with a
  // stretch in which it has looked all the time.
  Clock::time_point last = Clock::now();
  const Clock::time_point latest = last + kLongestCaptureAwaited;
  for (Clock::time_point since = last; last - since < kUnbrokenLook && last < latest;) {
    if (has_changed()) return false;
    const Clock::time_point now = Clock::now();
    if (now - std::exchange(last, now) > kUnbrokenLook / 2) since = now;
  }
  return true;
}

}  // namespace memlane::detail::cuda
