#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/spin_lock.hpp"

namespace memlane::detail {

/// The process's one copy of each distinct `T`, numbered from 1 in order of arrival.
template <typename T>
class Interned final : private ForkParticipant {
 public:
  [[nodiscard]] static Interned& instance() {
    static constinit Immortal<Interned> table;
    return table.get([] { return new Interned; });
  }

  /// The item with that hash which `matches`; or else a new one, from `make(id)`.
  template <typename Matches, typename Make>
  [[nodiscard]] const T& find_or_add(std::size_t hash, Matches matches, Make make) {
    const std::lock_guard guard(lock_);
    if (const T* known = search(hash, matches)) return *known;
    const T& item = items_.emplace_back(make(static_cast<std::uint32_t>(items_.size() + 1)));
    by_hash_.emplace(hash, &item);
    return item;
  }

  template <typename Matches>
  [[nodiscard]] const T* find(std::size_t hash, Matches matches) {
    const std::lock_guard guard(lock_);
    return search(hash, matches);
  }

  [[nodiscard]] const T& at(std::uint32_t id) {
    const std::lock_guard guard(lock_);
    return items_.at(id - 1);
  }

 private:
  template <typename Matches>
  [[nodiscard]] const T* search(std::size_t hash, Matches matches) const {
    for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
      if (matches(*entry->second)) return entry->second;
    }
    return nullptr;
  }

  void before_fork() noexcept override { lock_.lock(); }
  void after_fork(bool /*in_child*/) noexcept override { lock_.unlock(); }

  SpinLock lock_;
  std::deque<T> items_;
  std::unordered_multimap<std::size_t, const T*> by_hash_;
  ForkRegistration registration_{*this, ForkRank::labels};
};

}  // namespace memlane::detail
