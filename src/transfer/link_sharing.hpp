// Notices when other processes leave this one so little of a GPU's link that threads add nothing.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>

namespace memlane::detail {

/// It learns from the staged uploads to one GPU. Any thread may call; a lost update does no harm.
class LinkSharing {
 public:
  using Clock = std::chrono::steady_clock;

  struct Upload {
    std::size_t bytes;
    Clock::duration time;
    /// The part of `time` in which the host had nothing to do but wait for the link.
    Clock::duration link_wait;
    bool had_helpers;
  };

  /// Whether an upload of `bytes` should do without the thread pool.
  [[nodiscard]] bool one_thread_suffices(std::size_t bytes, Clock::time_point now) const noexcept;
  void note(const Upload& upload, Clock::time_point now) noexcept;

 private:
  [[nodiscard]] int evidence(Clock::time_point now) const noexcept;

  std::atomic<int> evidence_{0};
  std::atomic<Clock::time_point> last_seen_{};
};

}  // namespace memlane::detail
