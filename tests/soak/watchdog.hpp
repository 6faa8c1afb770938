#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <stop_token>
#include <thread>
#include <vector>

namespace memlane::testing::soak {

/// How long one step may take before it counts as a hang. A busy machine under a sanitizer is slow.
inline constexpr std::chrono::seconds kLongestStep{60};

/// One thread's sign of life.
class Pulse {
 public:
  /// `activity` is a literal, or null while the thread has nothing to do.
  void beat(const char* activity) {
    activity_ = activity;
    since_ = std::chrono::steady_clock::now();
  }
  [[nodiscard]] const char* activity() const { return activity_; }
  [[nodiscard]] bool has_stopped() const {
    return activity() != nullptr && std::chrono::steady_clock::now() - since_.load() > kLongestStep;
  }

 private:
  std::atomic<const char*> activity_{nullptr};
  std::atomic<std::chrono::steady_clock::time_point> since_{std::chrono::steady_clock::now()};
};

/// Fails the soak if a pulse stops, and says what every thread was doing. It calls neither the
/// library nor the driver before that, since either may be what hangs.
class Watchdog {
 public:
  explicit Watchdog(std::size_t threads);

  [[nodiscard]] Pulse& pulse(std::size_t thread) { return pulses_.at(thread); }

 private:
  void watch(const std::stop_token& stop) const;

  std::vector<Pulse> pulses_;
  std::jthread thread_;
};

}  // namespace memlane::testing::soak
