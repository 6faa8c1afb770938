#include "device/cpu/sparse_ranges.hpp"

#include <atomic>
#include <iterator>
#include <map>
#include <mutex>

#include "base/immortal.hpp"
#include "base/striped_lock.hpp"
#include "device/address_space.hpp"

namespace memlane::detail {
namespace {

/// This share of the gap is left at each end, for the heap and the mappings that grow into it.
constexpr std::size_t kGapPerMargin = 8;

class SparseRanges {
 public:
  explicit SparseRanges(AddressGap gap)
      : begin_(gap.begin + (gap.end - gap.begin) / kGapPerMargin),
        end_(gap.end - (gap.end - gap.begin) / kGapPerMargin),
        lock_(striped_lock(this)) {}

  Address take(std::size_t bytes, std::size_t alignment) {
    const std::lock_guard guard(lock_);
    // Going on from the last range passes over each of the others once a round, not once a call.
    Address start = first_fit(latest_end_, bytes, alignment);
    if (start == 0) start = first_fit(begin_, bytes, alignment);
    if (start != 0) latest_end_ = ends_[start] = start + bytes;
    return start;
  }

  bool give_back(Address start) noexcept {
    const std::lock_guard guard(lock_);
    return ends_.erase(start) != 0;
  }

  [[nodiscard]] bool holds(Address address) const noexcept {
    const std::lock_guard guard(lock_);
    const auto above = ends_.upper_bound(address);
    return above != ends_.begin() && address < std::prev(above)->second;
  }

 private:
  /// `from` is inside no range.
  [[nodiscard]] Address first_fit(Address from, std::size_t bytes,
                                  std::size_t alignment) const noexcept {
    for (auto next = ends_.lower_bound(from);; from = (next++)->second) {
      const Address start = (from + alignment - 1) & ~(alignment - 1);
      if (start + bytes <= (next != ends_.end() ? next->first : end_)) return start;
      if (next == ends_.end()) return 0;
    }
  }

  const Address begin_;
  const Address end_;
  SpinLock& lock_;
  std::map<Address, Address> ends_;  // By start.
  Address latest_end_ = begin_;
};

/// Null until a range is first asked for, as it never is in a process with no limit.
constinit std::atomic<SparseRanges*> sparse_ranges{nullptr};

}  // namespace

Address take_sparse_range(std::size_t bytes, std::size_t alignment) {
  static constinit Immortal<SparseRanges> instance;
  SparseRanges& ranges = instance.get([] { return new SparseRanges(widest_address_gap()); });
  sparse_ranges = &ranges;
  return ranges.take(bytes, alignment);
}

bool return_sparse_range(Address start) noexcept {
  SparseRanges* ranges = sparse_ranges;
  return ranges != nullptr && ranges->give_back(start);
}

bool is_in_sparse_range(Address address) noexcept {
  const SparseRanges* ranges = sparse_ranges;
  return ranges != nullptr && ranges->holds(address);
}

}  // namespace memlane::detail
