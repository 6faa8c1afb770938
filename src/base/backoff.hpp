// Waiting for something that can only be polled.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/spin_lock.hpp"

namespace memlane::detail {

/// Spins, then yields, then sleeps for a share of the time waited so far. A short wait ends at
/// once, and a long one costs next to no CPU.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;

  void pause() noexcept {
    const Clock::time_point now = Clock::now();
    started_ = std::min(started_, now);
    const Clock::duration waited = now - started_;
    if (waited < kSpinTime) {
      relax_processor();
    } else if (waited < kYieldTime) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / kWaitPerNap, kLongestNap));
    }
  }

  void reset() noexcept { started_ = Clock::time_point::max(); }

 private:
  static constexpr std::chrono::microseconds kSpinTime{20};
  /// Longer than any one transfer of a ring takes.
  static constexpr std::chrono::microseconds kYieldTime{500};
  static constexpr std::chrono::milliseconds kLongestNap{1};
  static constexpr int kWaitPerNap = 32;

  Clock::time_point started_ = Clock::time_point::max();
};

template <typename Condition>
void poll_until(Condition condition) {
  Backoff backoff;
  while (!condition()) backoff.pause();
}

}  // namespace memlane::detail
