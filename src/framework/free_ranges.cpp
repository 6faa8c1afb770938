#include "framework/free_ranges.hpp"

#include <iterator>

namespace memlane::detail::framework {

void FreeRanges::put(Range range) {
  if (const auto after = around(range.end()); after && !has_wall(range.end())) {
    erase(*after);
    range.size += after->size;
  }
  if (const auto before = around(range.address - 1); before && !has_wall(range.address)) {
    erase(*before);
    range = {before->address, before->size + range.size};
  }
  insert(range);
}

std::optional<Range> FreeRanges::best_fit(std::size_t size) const {
  const auto fit = by_size_.lower_bound({size, 0});
  if (fit == by_size_.end()) return std::nullopt;
  return Range{fit->second, fit->first};
}

bool FreeRanges::covers(Range range) const {
  const auto whole = around(range.address);
  return whole && range.end() <= whole->end();
}

void FreeRanges::take(Range range) {
  const Range whole = around(range.address).value();
  erase(whole);
  insert({whole.address, range.address - whole.address});
  insert({range.end(), whole.end() - range.end()});
}

std::size_t FreeRanges::size_before(Address end) const {
  const auto last = around(end - 1);
  return last && last->end() == end ? last->size : 0;
}

std::optional<Range> FreeRanges::around(Address address) const {
  const auto above = by_address_.upper_bound(address);
  if (above == by_address_.begin()) return std::nullopt;
  const auto [start, size] = *std::prev(above);
  if (address - start >= size) return std::nullopt;
  return Range{start, size};
}

void FreeRanges::insert(Range range) {
  if (range.size == 0) return;
  // In this order, a failure half way loses the range instead of handing it out twice.
  by_address_.emplace(range.address, range.size);
  by_size_.emplace(range.size, range.address);
}

void FreeRanges::erase(Range range) noexcept {
  by_address_.erase(range.address);
  by_size_.erase({range.size, range.address});
}

}  // namespace memlane::detail::framework
