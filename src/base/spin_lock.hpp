#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace memlane::detail {

/// Tells the processor that this thread is spinning.
inline void relax_processor() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

/// A lock for sections that mostly last nanoseconds. It costs one atomic exchange where a mutex
/// costs two, and a forked child may release it.
class SpinLock {
 public:
  [[gnu::always_inline]] void lock() noexcept {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      lock_contended();
    }
  }

  [[nodiscard]] bool try_lock() noexcept {
    return !held_.exchange(true, std::memory_order_acquire);
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  static constexpr int kSpins = 256;
  static constexpr int kYields = 64;
  /// About one driver call, which is what a holder that takes this long is doing.
  static constexpr std::chrono::microseconds kNap{30};

  [[gnu::noinline]] void lock_contended() noexcept {
    int round = 0;
    while (held_.load(std::memory_order_relaxed) ||
           held_.exchange(true, std::memory_order_acquire)) {
      if (round >= kSpins + kYields) {
        std::this_thread::sleep_for(kNap);
      } else if (round++ >= kSpins) {
        std::this_thread::yield();
      } else {
        relax_processor();
      }
    }
  }

  std::atomic<bool> held_{false};
};

}  // namespace memlane::detail
