#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "pool/lane.hpp"

namespace memlane::detail {

/// Follows the live bytes and their peak without making threads share a counter. A thread publishes
/// its small blocks only when they have drifted far, and always counts its own drift, so the
/// figures are exact for one thread.
class LiveGauge {
 public:
  void add_small(std::size_t bytes) noexcept {
    raise_peak(shift(static_cast<std::int64_t>(bytes)));
  }
  void remove_small(std::size_t bytes) noexcept { shift(-static_cast<std::int64_t>(bytes)); }

  /// Both need the pool's lock.
  void add_large(std::size_t bytes) noexcept {
    large_.store(large() + bytes, std::memory_order_relaxed);
    raise_peak(drift().load(std::memory_order_relaxed));
  }
  void remove_large(std::size_t bytes) noexcept {
    large_.store(large() - bytes, std::memory_order_relaxed);
  }

  [[nodiscard]] std::size_t large() const noexcept {
    return large_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::size_t estimate() noexcept {
    return total(drift().load(std::memory_order_relaxed));
  }
  [[nodiscard]] std::size_t peak() const noexcept { return peak_.load(std::memory_order_relaxed); }

  /// Publishes every thread's drift.
  void gather() noexcept {
    for (Drift& each : drifts_) published_.fetch_add(each.bytes.exchange(0));
    raise_peak(0);
  }
  void reset_peak() noexcept {
    gather();
    peak_.store(total(0));
  }

 private:
  static constexpr std::int64_t kMostDrift = 4 * kMiB;
  /// More threads than this share counters, which is slower and still right.
  static constexpr std::size_t kThreads = 64;

  struct alignas(kCacheLine) Drift {
    std::atomic<std::int64_t> bytes{0};
  };

  std::atomic<std::int64_t>& drift() noexcept {
    static constinit std::atomic<std::size_t> threads_seen{0};
    static constinit thread_local std::size_t number = 0;
    if (number == 0) [[unlikely]] {
      number = threads_seen.fetch_add(1, std::memory_order_relaxed) + 1;
    }
    return drifts_[number % kThreads].bytes;
  }

  /// Returns what is left unpublished.
  std::int64_t shift(std::int64_t bytes) noexcept {
    std::atomic<std::int64_t>& mine = drift();
    const std::int64_t now = mine.fetch_add(bytes, std::memory_order_relaxed) + bytes;
    if (now > -kMostDrift && now < kMostDrift) return now;
    published_.fetch_add(mine.exchange(0, std::memory_order_relaxed), std::memory_order_relaxed);
    return 0;
  }

  [[nodiscard]] std::size_t total(std::int64_t unpublished) const noexcept {
    const std::int64_t small = published_.load(std::memory_order_relaxed) + unpublished;
    return large() + static_cast<std::size_t>(std::max<std::int64_t>(small, 0));
  }

  void raise_peak(std::int64_t unpublished) noexcept {
    const std::size_t now = total(unpublished);
    std::size_t known = peak();
    while (now > known && !peak_.compare_exchange_weak(known, now, std::memory_order_relaxed)) {
    }
  }

  std::array<Drift, kThreads> drifts_;
  alignas(kCacheLine) std::atomic<std::size_t> large_{0};
  std::atomic<std::int64_t> published_{0};
  std::atomic<std::size_t> peak_{0};
};

}  // namespace memlane::detail
