#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/fork.hpp"

namespace memlane::detail {

/// Like `Immortal`, for state that names threads: a forked child abandons its parent's object,
/// locks and all, and makes its own.
template <typename T>
class PerProcess {
 public:
  [[nodiscard]] T& get() {
    const std::uint64_t generation = fork_generation();
    Entry* existing = entry_.load(std::memory_order_acquire);
    if (existing != nullptr && existing->generation == generation) return existing->object;
    auto fresh = std::make_unique<Entry>();
    fresh->generation = generation;
    fresh->abandoned = existing;
    if (entry_.compare_exchange_strong(existing, fresh.get())) return fresh.release()->object;
    return existing->object;
  }

  /// Null if this process has not made it. For destructors, since it allocates nothing.
  [[nodiscard]] T* find() const noexcept {
    Entry* existing = entry_.load(std::memory_order_acquire);
    const bool is_own = existing != nullptr && existing->generation == fork_generation();
    return is_own ? &existing->object : nullptr;
  }

 private:
  struct Entry {
    T object;
    std::uint64_t generation = 0;
    Entry* abandoned = nullptr;  // Kept within reach, so that it is not reported as a leak.
  };

  std::atomic<Entry*> entry_{nullptr};
};

}  // namespace memlane::detail
