#pragma once

#include <atomic>
#include <memory>

namespace memlane::detail {

/// An object that is made on first use and never destroyed, so statics and thread-locals may use
/// it while the process exits. It takes no lock, so a fork cannot catch it half made.
template <typename T>
class Immortal {
 public:
  /// `make` returns a `new` object. If threads race, the losers' objects are deleted.
  template <typename Make>
  [[nodiscard]] T& get(Make make) {
    T* existing = object_.load(std::memory_order_acquire);
    if (existing != nullptr) return *existing;
    std::unique_ptr<T> fresh(make());
    if (object_.compare_exchange_strong(existing, fresh.get())) return *fresh.release();
    return *existing;
  }

 private:
  std::atomic<T*> object_{nullptr};
};

}  // namespace memlane::detail
