// The free addresses of a private pool. Free of any driver.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "device/memory_source.hpp"

namespace memlane::detail::framework {

struct Range {
  Address address = 0;
  std::size_t size = 0;

  [[nodiscard]] Address end() const noexcept { return address + size; }
};

/// Unlike the pool's own ranges, these can hand out a given address again, which restoring a
/// graph's layout needs.
class FreeRanges {
 public:
  /// Joins it to its free neighbours, but never across a wall.
  void put(Range range);
  /// The closest fit, and of equals the lowest.
  [[nodiscard]] std::optional<Range> best_fit(std::size_t size) const;
  [[nodiscard]] bool covers(Range range) const;
  /// Requires `covers(range)`.
  void take(Range range);
  /// The size of the free range that ends at `end`, or zero.
  [[nodiscard]] std::size_t size_before(Address end) const;

  void add_wall(Address at) { walls_.insert(at); }
  void remove_wall(Address at) noexcept { walls_.erase(at); }
  [[nodiscard]] bool has_wall(Address at) const { return walls_.contains(at); }

 private:
  /// The free range that holds this byte.
  [[nodiscard]] std::optional<Range> around(Address address) const;
  void insert(Range range);
  void erase(Range range) noexcept;

  std::map<Address, std::size_t> by_address_;
  std::set<std::pair<std::size_t, Address>> by_size_;
  std::set<Address> walls_;
};

}  // namespace memlane::detail::framework
