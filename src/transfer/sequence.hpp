#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace memlane::detail {

/// Items laid end to end as one sequence of bytes.
template <typename Item>
class Sequence {
 public:
  void reserve(std::size_t count) { entries_.reserve(count); }
  /// `bytes` is not zero.
  void add(const Item& item, std::size_t bytes) { entries_.push_back({item, size() + bytes}); }

  [[nodiscard]] std::size_t size() const noexcept {
    return entries_.empty() ? 0 : entries_.back().end;
  }

  /// Calls `visit(item, skipped, bytes)` for each item's share of a range, in order.
  template <typename Visit>
  void for_each(std::size_t offset, std::size_t bytes, Visit visit) const {
    auto entry = std::partition_point(entries_.begin(), entries_.end(),
                                      [&](const Entry& each) { return each.end <= offset; });
    std::size_t skipped = offset - (entry == entries_.begin() ? 0 : (entry - 1)->end);
    for (const std::size_t end = offset + bytes; offset != end; ++entry, skipped = 0) {
      const std::size_t share = std::min(entry->end, end) - offset;
      visit(entry->item, skipped, share);
      offset += share;
    }
  }

 private:
  struct Entry {
    Item item;
    std::size_t end;
  };

  std::vector<Entry> entries_;
};

}  // namespace memlane::detail
