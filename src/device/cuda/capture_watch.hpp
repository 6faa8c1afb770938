// Which threads may touch a stream that is captured now and then.
//
// Any call that uses a stream crashes the driver if another thread ends the stream's capture just
// then. Asking for a capturing stream's id ruins the capture, and so does any use of the legacy
// stream while a blocking one is captured. Only the question whether it is capturing is safe. A
// call that queues work is its program's to order, but a free or a poll can come at any time.
//
// The context's lock keeps a capture from beginning. Where that is not to be had, and for a capture
// that is under way, whose end takes no lock, this goes by what it has seen of the stream.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// Serves the calls of `Backend` that have these names, for one GPU. It is thread-safe.
class CaptureWatch {
 public:
  explicit CaptureWatch(const Context& context) noexcept : context_(context) {}

  void note_new(CUstream stream) noexcept;
  void note_user(CUstream stream, bool in_capture) noexcept;
  [[nodiscard]] bool between_captures(CUstream stream, FunctionRef touch);
  [[nodiscard]] CaptureRole role_in_capture(CUstream stream);

 private:
  using Clock = std::chrono::steady_clock;

  /// What has been seen of one handle. Handles that hash alike share one.
  struct History {
    /// Made the stream, or last allocated on it. No thread, once another has been seen to capture.
    std::atomic<std::thread::id> user;
    std::atomic<std::thread::id> capturer;  ///< Last allocated on it during a capture.
    std::atomic<std::uint64_t> capture{0};  ///< The id of that capture.
    /// Set for a while by any capture, since another is then likely.
    std::atomic<Clock::time_point> captured_until{};
    /// Set for a while when another thread is seen to end a capture.
    std::atomic<Clock::time_point> contested_until{};
    std::atomic<bool> needs_glance{true};
    std::atomic<CUstream> newest{nullptr};  ///< The last stream that was made with this history.
  };
  static constexpr unsigned kHistoryBits = 10;

  [[nodiscard]] History& history_of(CUstream stream) noexcept;
  /// The legacy stream counts as capturing while a blocking stream is.
  [[nodiscard]] bool is_capturing(CUstream stream) const;
  /// Zero if there is none, or it is invalidated.
  [[nodiscard]] std::uint64_t capture_on(CUstream stream) const noexcept;
  /// A green context has a lock of its own.
  [[nodiscard]] bool is_under_lock(CUstream stream) const;
  /// Whether the stream is not capturing, and is unlikely to be in a moment.
  [[nodiscard]] bool seems_quiet(CUstream stream);
  /// Whether the stream stays in a capture, or stays out of one, for all of `duration`.
  [[nodiscard]] bool stays(CUstream stream, bool in_capture, Clock::duration duration) const;
  /// Whether the capture is so long that it is unlikely to end just now.
  [[nodiscard]] bool outlasts_a_wait(CUstream stream, const History& history) const;

  const Context& context_;
  History legacy_;
  std::array<History, std::size_t{1} << kHistoryBits> histories_;
};

}  // namespace memlane::detail::cuda
