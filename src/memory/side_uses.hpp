#pragma once

#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <vector>

#include <memlane/memory_view.hpp>

#include "memory/range_access.hpp"
#include "transfer/request.hpp"

namespace memlane::detail {

/// One use for each buffer that one side of a batch touches, over the hull of its ranges.
class SideUses {
 public:
  SideUses(std::vector<Use>& uses, bool writes) : uses_(uses), writes_(writes) {}

  void add(const MemoryView& view) {
    Storage* storage = RangeAccess::storage(view);
    if (storage != last_storage_) {
      const auto [entry, is_new] = indices_.try_emplace(storage, uses_.size());
      if (is_new) uses_.push_back(storage->use(view.data(), view.size_bytes(), writes_));
      last_storage_ = storage;
      last_index_ = entry->second;
    }
    Reach& hull = uses_[last_index_].reach;
    const auto begin = reinterpret_cast<Address>(view.data());
    const Address end = std::max(hull.begin + hull.bytes, begin + view.size_bytes());
    hull.begin = std::min(hull.begin, begin);
    hull.bytes = end - hull.begin;
  }

 private:
  std::vector<Use>& uses_;
  bool writes_;
  std::unordered_map<const Storage*, std::size_t> indices_;
  const Storage* last_storage_ = nullptr;
  std::size_t last_index_ = 0;
};

}  // namespace memlane::detail
