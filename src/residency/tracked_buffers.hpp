// The buffers whose uses are announced, and what has been learned of each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include <memlane/detail/buffer_watch.hpp>

#include "residency/eviction_choice.hpp"
#include "residency/fetch_ring.hpp"
#include "residency/use_order.hpp"

namespace memlane::detail {

struct TrackedBuffer {
  AddressRange range;
  /// Null for a buffer of memlane's own, all of whose uses are announced.
  std::unique_ptr<const BufferWatch> watch = nullptr;
  Role role = Role::frozen;

  std::uint64_t first_use = 0;  ///< Counted over all buffers; zero before it.
  std::uint64_t latest_use = 0;
  std::uint32_t uses_in_period = 0;
  std::uint32_t idle_periods = 0;
  /// Follows every write that a copy must show, if `may_fetch_ahead`.
  Event last_use = {};
  bool may_fetch_ahead = false;

  // Only for memlane's own.
  int holds = 0;
  FetchRing::Copy* held_copy = nullptr;  ///< What all its holds share; null if that is its home.
  bool is_dirty = false;                 ///< The held copy must go home.
  bool is_fixed = false;                 ///< A graph has its address.
  bool is_quiet = false;                 ///< No use has been held since the evictor set this.
};

/// It is not thread-safe.
class TrackedBuffers {
 public:
  /// Null unless just this range is tracked, and its buffer lives.
  [[nodiscard]] TrackedBuffer* find(AddressRange range) noexcept;
  /// Whatever was last tracked there.
  [[nodiscard]] TrackedBuffer* at(Address address) noexcept;
  /// The first living one that starts in the range; null if there is none.
  [[nodiscard]] TrackedBuffer* first_within(AddressRange range) noexcept;
  TrackedBuffer& add(TrackedBuffer buffer);
  void remove(Address address) noexcept;
  [[nodiscard]] bool empty() const noexcept { return buffers_.empty(); }

  /// Code that announces nothing has the buffer's address, until the buffer is gone.
  void note_escape(AddressRange range, std::unique_ptr<const BufferWatch> watch);
  /// Whether that holds for any part of the range.
  [[nodiscard]] bool has_escaped(AddressRange range) const noexcept;

  void note_use(TrackedBuffer& buffer);
  /// Visits a framework's buffers that start in the range.
  template <typename Visit>
  void for_each_watched(AddressRange range, Visit visit) {
    for (auto entry = buffers_.lower_bound(range.begin);
         entry != buffers_.end() && entry->first < range.end; ++entry) {
      if (entry->second.watch) visit(entry->second);
    }
  }
  [[nodiscard]] const UseOrder& order() const noexcept { return order_; }
  /// Whether any buffer has been used twice, so that those which never were are likely no weights.
  [[nodiscard]] bool has_repeated() const noexcept { return has_repeated_; }
  /// Whether uses have turned back to the last few buffers, as a backward pass does.
  [[nodiscard]] bool has_turned_back() const noexcept { return has_turned_back_; }

  /// The most uses that one buffer has had since `end_period`: about the number of passes.
  [[nodiscard]] std::uint32_t passes_in_period() const noexcept { return passes_; }
  void end_period() noexcept;

 private:
  std::map<Address, TrackedBuffer> buffers_;
  std::map<Address, TrackedBuffer> escaped_;  // They do not overlap.
  std::size_t prune_escaped_at_ = 0;
  UseOrder order_;
  std::size_t prune_at_ = 0;
  std::uint64_t uses_ = 0;
  std::uint32_t passes_ = 0;
  bool has_repeated_ = false;
  bool has_turned_back_ = false;
};

}  // namespace memlane::detail
