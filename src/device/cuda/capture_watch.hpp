// Which threads may touch a stream that is captured now and then.
//
// The driver crashes if one thread records an event on a stream, or asks for its capture, while
// another begins or ends a capture there. Asking for its id at that moment ruins the capture, and
// so does any use of the legacy stream as a blocking stream's capture begins. Only the question
// whether it is capturing is safe. A call that queues work is its program's to order, but a free
// or a poll can come from any thread at any time, and has to go by what it has seen.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <thread>

#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// Serves `Backend::note_user` and `Backend::approach` for one GPU. It takes no lock.
class CaptureWatch {
 public:
  explicit CaptureWatch(const Context& context) noexcept : context_(context) {}

  /// This thread has just made the stream.
  void note_new(CUstream stream) noexcept;
  void note_user(CUstream stream, bool is_capturing) noexcept;
  [[nodiscard]] std::optional<CaptureStatus> approach(CUstream stream, Joining joining);

 private:
  using Clock = std::chrono::steady_clock;

  /// What has been seen of one handle. Handles that hash alike share one.
  struct History {
    /// Made the stream, or last allocated on it. No thread, once another has been seen to capture.
    std::atomic<std::thread::id> user;
    std::atomic<std::thread::id> capturer;  ///< Last allocated on it during a capture.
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
  [[nodiscard]] CaptureStatus status_of(CUstream stream) const;
  /// Whether the stream stays in a capture, or stays out of one, for all of `duration`.
  [[nodiscard]] bool stays(CUstream stream, bool is_capturing, Clock::duration duration) const;
  /// Whether the capture is this thread's own, or so long that it is unlikely to end just now.
  [[nodiscard]] bool can_join(CUstream stream, History& history) const;

  const Context& context_;
  History legacy_;
  std::array<History, std::size_t{1} << kHistoryBits> histories_;
};

}  // namespace memlane::detail::cuda
