#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace memlane::detail {

/// Lets those who want the same thing at the same time share it. Thread-safe, and it keeps nothing
/// alive. A fork may find it locked, so it belongs in a `PerProcess`.
template <typename Key, typename T>
class WeakTable {
 public:
  /// Null if there is none.
  [[nodiscard]] std::shared_ptr<T> find(const Key& key) {
    const std::lock_guard guard(mutex_);
    const auto entry = entries_.find(key);
    return entry != entries_.end() ? entry->second.lock() : nullptr;
  }

  /// `make` is called under the table's lock, and only if there is none. It may give null.
  template <typename Make>
  [[nodiscard]] std::shared_ptr<T> find_or_make(const Key& key, Make make) {
    const std::lock_guard guard(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<T>& known = entries_[key];
    std::shared_ptr<T> shared = known.lock();
    if (!shared) known = shared = make();
    return shared;
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<T>> entries_;
};

}  // namespace memlane::detail
