// When a free or a poll may touch a stream that is captured now and then.
//
// Any call that uses a stream crashes the driver if another thread ends the stream's capture just
// then. Asking for a capturing stream's id ruins the capture, and so does any use of the legacy
// stream while a blocking one is captured. It is safe only to ask for its capture status or its
// context. A call that queues work is its program's to order, but a free or a poll can come at any
// time.
//
// The context's lock keeps a capture from beginning. Where that is not to be had, this goes by what
// it has seen of the stream.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// Serves `Backend::between_captures` for one GPU. It is thread-safe.
class CaptureWatch {
 public:
  explicit CaptureWatch(const Context& context) noexcept : context_(context) {}

  [[nodiscard]] bool between_captures(CUstream stream, FunctionRef touch);

  /// This thread has just made the stream.
  void note_new(CUstream stream) noexcept;
  /// This thread queues work on the stream.
  void note_user(CUstream stream) noexcept;
  void note_own_capture(CUstream stream) noexcept;
  /// This thread is about to begin one, so other threads leave the stream alone.
  void expect(CUstream stream) noexcept;
  /// One that may be another thread's, and is if it `has_ended` under this thread's call.
  void note_capture(CUstream stream, bool has_ended) noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  /// What has been seen of one handle. Handles that hash alike share one.
  struct History {
    /// Made the stream, or last allocated on it. No thread, once another has been seen to capture.
    /// For the legacy stream, which every thread uses, it is the last one to capture.
    std::atomic<std::thread::id> user;
    /// Set for a while by any capture, since another is then likely.
    std::atomic<Clock::time_point> captured_until{};
    /// Set for a while when another thread is seen to end a capture.
    std::atomic<Clock::time_point> contested_until{};
    std::atomic<bool> needs_glance{true};
    std::atomic<CUstream> newest{nullptr};  ///< The last stream that was made with this history.
  };
  static constexpr unsigned kHistoryBits = 10;

  [[nodiscard]] History& history_of(CUstream stream) noexcept;
  /// A green context has a lock of its own.
  [[nodiscard]] bool is_under_lock(CUstream stream) const;
  /// Whether the stream is not capturing, and is unlikely to be in a moment.
  [[nodiscard]] bool seems_quiet(CUstream stream);
  /// Whether the stream stays in a capture, or stays out of one, for all of `duration`.
  [[nodiscard]] bool stays(CUstream stream, bool in_capture,
                           std::chrono::microseconds duration) const;

  const Context& context_;
  History legacy_;
  std::array<History, std::size_t{1} << kHistoryBits> histories_;
};

}  // namespace memlane::detail::cuda
