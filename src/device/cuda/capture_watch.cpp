#include "device/cuda/capture_watch.hpp"

#include "base/backoff.hpp"
#include "device/cuda/context_lock.hpp"
#include "device/cuda/lasts.hpp"

namespace memlane::detail::cuda {
namespace {

using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;

/// Shows a thread that captures again and again, and is no delay to speak of.
constexpr auto kGlance = 200us;
/// Long enough to sleep in. A thread that shares this one's core is then caught at any point, and
/// not only where it yields.
constexpr auto kGlanceAfterContest = 5ms;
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
  note_user(stream);
  // The driver reuses handles, and the last stream's captures say nothing about this one.
  History& history = history_of(stream);
  if (history.newest.exchange(stream) != stream) return;
  history.captured_until = Clock::time_point();
  history.contested_until = Clock::time_point();
}

void CaptureWatch::note_user(CUstream stream) noexcept {
  std::atomic<std::thread::id>& user = history_of(stream).user;
  if (stream != CU_STREAM_LEGACY && !is_this_thread(user)) user = std::this_thread::get_id();
}

void CaptureWatch::note_own_capture(CUstream stream) noexcept {
  note_capture(stream, false);
  // A blocking stream's capture is one of the legacy stream too.
  history_of(stream).user = legacy_.user = std::this_thread::get_id();
}

void CaptureWatch::expect(CUstream stream) noexcept {
  note_own_capture(stream);
  note_capture(CU_STREAM_LEGACY, false);  // The stream may be a blocking one.
}

void CaptureWatch::note_capture(CUstream stream, bool has_ended) noexcept {
  History& history = history_of(stream);
  history.captured_until = Clock::now() + kContestLasts;
  if (!has_ended) return;
  history.user = std::thread::id();
  history.contested_until =
      Clock::now() + (stream == CU_STREAM_LEGACY ? kContestLasts : kRivalLasts);
  history.needs_glance = true;
}

bool CaptureWatch::between_captures(CUstream stream, FunctionRef touch) {
  bool is_free = false;
  if (stream == CU_STREAM_PER_THREAD) {  // No other thread can name it.
    is_free = !is_capturing(context_, stream);
  } else if (is_under_lock(stream)) {
    run_locked(context_, [&] {
      is_free = !is_capturing(context_, stream);
      if (is_free) touch();
    });
    return is_free;
  } else {
    is_free = seems_quiet(stream);
  }
  if (is_free) touch();
  return is_free;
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
  bool is_busy = is_capturing(context_, stream);
  if (!is_busy && !is_legacy && is_this_thread(history.user)) return true;
  if (!is_busy && history.needs_glance) {
    const Clock::time_point contested_until = history.contested_until;
    if (!is_past(contested_until)) return false;
    const bool was_contested = contested_until != Clock::time_point();
    if (was_contested && !is_legacy && !is_past(history.captured_until)) return false;
    is_busy = !stays(stream, false, was_contested ? kGlanceAfterContest : kGlance);
  }
  if (is_busy) {
    note_capture(stream,
                 is_legacy && !is_this_thread(history.user) && !stays(stream, true, kGlance));
    return false;
  }
  if (history.needs_glance && Clock::now() >= history.contested_until.load()) {
    history.needs_glance = false;
  }
  if (std::thread::id nobody; !is_legacy && !history.needs_glance) {
    history.user.compare_exchange_strong(nobody, std::this_thread::get_id());
  }
  return is_this_thread(history.user) || is_past(history.captured_until);
}

CaptureWatch::History& CaptureWatch::history_of(CUstream stream) noexcept {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  if (stream == CU_STREAM_LEGACY) return legacy_;
  return histories_[reinterpret_cast<std::uint64_t>(stream) * kGoldenRatio >> (64 - kHistoryBits)];
}

bool CaptureWatch::stays(CUstream stream, bool in_capture,
                         std::chrono::microseconds duration) const {
  Backoff backoff;
  return lasts(
      duration, [&] { backoff.pause(); },
      [&] { return is_capturing(context_, stream) == in_capture; });
}

}  // namespace memlane::detail::cuda
