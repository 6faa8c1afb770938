#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/thread_number.hpp"
#include "pool/streams/stream_context.hpp"

namespace memlane::detail {

/// Follows the live bytes and their peak without making threads share a counter. A thread publishes
/// its small blocks only when they have drifted far, and always counts its own drift, so the
/// figures are exact for one thread.
class LiveGauge {
 public:
  [[gnu::always_inline]] void add_small(std::size_t bytes) noexcept {
    raise_peak(shift(static_cast<std::int64_t>(bytes)));
  }
  [[gnu::always_inline]] void remove_small(std::size_t bytes) noexcept {
    shift(-static_cast<std::int64_t>(bytes));
  }

  /// Both need the pool's lock.
  [[gnu::always_inline]] void add_large(std::size_t bytes) noexcept {
    large_.store(large() + bytes, std::memory_order_relaxed);
    raise_peak(counter(thread_number()).drift());
  }
  void remove_large(std::size_t bytes) noexcept {
    large_.store(large() - bytes, std::memory_order_relaxed);
  }

  [[nodiscard]] std::size_t large() const noexcept {
    return large_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::size_t estimate() noexcept { return total(counter(thread_number()).drift()); }
  [[nodiscard]] std::size_t peak() const noexcept { return peak_.load(std::memory_order_relaxed); }

  /// Publishes every thread's drift.
  void gather() noexcept {
    for (Counter& each : counters_) publish(each);
    raise_peak(0);
  }
  void reset_peak() noexcept {
    gather();
    peak_.store(total(0));
  }

 private:
  static constexpr std::int64_t kMostDrift = 4 * kMiB;
  /// The process's first threads each have a counter, which they write without an atomic addition.
  static constexpr std::size_t kOwnCounters = 96;
  static constexpr std::size_t kSharedCounters = 32;

  struct alignas(kCacheLine) Counter {
    std::atomic<std::int64_t> bytes{0};
    std::atomic<std::int64_t> published{0};

    [[nodiscard]] std::int64_t drift() const noexcept {
      return bytes.load(std::memory_order_relaxed) - published.load(std::memory_order_relaxed);
    }
  };

  [[nodiscard]] Counter& counter(std::size_t thread) noexcept {
    return counters_[thread < kOwnCounters ? thread : kOwnCounters + thread % kSharedCounters];
  }

  /// Returns what is left unpublished.
  [[gnu::always_inline]] std::int64_t shift(std::int64_t bytes) noexcept {
    const std::size_t thread = thread_number();
    Counter& mine = counter(thread);
    std::int64_t sum = bytes;
    if (thread < kOwnCounters) [[likely]] {
      sum += mine.bytes.load(std::memory_order_relaxed);
      mine.bytes.store(sum, std::memory_order_relaxed);
    } else {
      sum += mine.bytes.fetch_add(bytes, std::memory_order_relaxed);
    }
    const std::int64_t drift = sum - mine.published.load(std::memory_order_relaxed);
    if (drift > -kMostDrift && drift < kMostDrift) return drift;
    publish(mine);
    return 0;
  }

  /// Any thread may do this: in whatever order they come, the differences add up.
  [[gnu::noinline]] void publish(Counter& counter) noexcept {
    const std::int64_t bytes = counter.bytes.load(std::memory_order_relaxed);
    if (bytes == counter.published.load(std::memory_order_relaxed)) return;
    published_.fetch_add(bytes - counter.published.exchange(bytes), std::memory_order_relaxed);
  }

  [[nodiscard]] std::size_t total(std::int64_t unpublished) const noexcept {
    const std::int64_t small = published_.load(std::memory_order_relaxed) + unpublished;
    return large() + static_cast<std::size_t>(std::max<std::int64_t>(small, 0));
  }

  [[gnu::always_inline]] void raise_peak(std::int64_t unpublished) noexcept {
    const std::size_t now = total(unpublished);
    std::size_t known = peak();
    while (now > known && !peak_.compare_exchange_weak(known, now, std::memory_order_relaxed)) {
    }
  }

  std::array<Counter, kOwnCounters + kSharedCounters> counters_;
  alignas(kCacheLine) std::atomic<std::size_t> large_{0};
  std::atomic<std::int64_t> published_{0};
  std::atomic<std::size_t> peak_{0};
};

}  // namespace memlane::detail
