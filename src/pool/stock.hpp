// All the memory of a pool, and the steps that find a block in it, cheapest first.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "pool/arenas.hpp"
#include "pool/budget.hpp"
#include "pool/lanes.hpp"
#include "pool/paged_heap.hpp"
#include "pool/postponed_frees.hpp"
#include "pool/settings.hpp"
#include "pool/space.hpp"
#include "pool/spill.hpp"

namespace memlane::detail {

/// Every call needs the pool's lock, and none blocks the host on a stream.
class Stock {
 public:
  /// `utmost` is for when the alternative is to fail.
  enum class Effort : std::uint8_t { ordinary, utmost };

  Stock(MemorySource& source, const PoolSettings& settings, Lanes& lanes);

  /// Starts a search: brings the lanes, arenas and postponed frees up to date.
  [[nodiscard]] Order begin_search(const Caller& caller) noexcept;
  /// For no stream.
  [[nodiscard]] Order begin_search() noexcept { return begin_search(host_); }

  /// A block from one of the heaps of `space`, or null. `from` is the one that suits it.
  [[nodiscard]] Block* take(Space& space, Heap& from, Extent extent, Order& order, Effort effort);
  /// A live block from some stream's cache, or null.
  [[nodiscard]] Block* take_small(Lane& lane, Extent extent, std::size_t requested, Order& order);

  /// `PagedHeap::grow`, after making room for it. Null if there is none.
  [[nodiscard]] Block* grow(PagedHeap& heap, Block* block, std::size_t size, const Order& order);
  /// At least the live bytes that are paused or spilled, and so not reserved.
  [[nodiscard]] std::size_t unreserved() const noexcept {
    return ledger.absent + (spill ? spill->ledger.reserved : 0);
  }

  /// The lane whose cache has the segment around `address`, or null.
  [[nodiscard]] Lane* lane_at(Address address) const noexcept;
  /// Returns the lane's unused segments to the heaps.
  void take_back_segments(Lane& lane, const Order& order, bool prompt);

  /// Releases what is idle and over until at most `keep_bytes` are reserved.
  void trim(std::size_t keep_bytes, const Order& order);

  /// Whether a trim would release more once the device is idle. It follows a `trim`.
  [[nodiscard]] bool could_release_after_barrier();

  /// A size that `take` can serve, after waits and a trim, if the source has `available` bytes
  /// left.
  [[nodiscard]] std::size_t largest_request(std::size_t available, const Order& order);

  /// Visits the stamps that keep unused memory out of reach.
  void for_each_pending(const Order& order, const std::function<void(const Stamp&)>& visit);

  /// Notes a call that takes or frees heap memory.
  void note_user(const Lane& lane) noexcept {
    if (&lane != last_user_) {
      if (last_user_ != nullptr) calls_until_alone_ = kCallsUntilAlone;
      last_user_ = &lane;
    } else if (calls_until_alone_ != 0) {
      --calls_until_alone_;
    }
  }
  /// Whether `lane` is about to follow a long turn of another stream. What that stream left is then
  /// worth a look before the request settles for whatever else is ready.
  [[nodiscard]] bool starts_a_turn(const Lane& lane) const noexcept {
    return &lane != last_user_ && calls_until_alone_ + kCallsPerLongTurn <= kCallsUntilAlone;
  }
  void forget_user(const Lane* lane) noexcept {
    if (lane == last_user_) last_user_ = nullptr;
  }
  /// Whether `lane` has had the heaps to itself for so long that `note_user` has nothing to note.
  [[nodiscard]] bool is_alone(const Lane& lane) const noexcept {
    return &lane == last_user_ && !is_shared();
  }
  /// Whether several streams use the heaps, so that frees should record their events promptly.
  [[nodiscard]] bool is_shared() const noexcept { return calls_until_alone_ != 0; }

  /// Both follow the large blocks of exclusive streams.
  void note_taken(Lane& lane, std::size_t bytes) noexcept {
    const std::size_t again = std::min(lane.withheld, bytes);
    lane.withheld -= again;
    withheld -= again;
  }
  void note_freed(Lane& lane, std::size_t bytes) noexcept {
    lane.withheld += bytes;
    withheld += bytes;
  }
  /// The segments that the streams' caches hold, lowest first, and their bytes.
  [[nodiscard]] std::vector<Interval> segments() const;
  [[nodiscard]] std::size_t segment_bytes() const noexcept { return segment_bytes_; }

  Ledger ledger;
  const Backing backing;
  std::optional<std::size_t> limit;
  const bool waits_before_growing;
  Budget budget;
  Space main;
  Arenas arenas;
  PostponedFrees postponed;
  std::optional<Spill> spill;
  std::uint64_t stream_waits = 0;
  std::size_t withheld = 0;  ///< The sum of the lanes' `withheld`.

 private:
  /// A stream that has had the heaps to itself for this many calls stops recording events.
  static constexpr std::uint32_t kCallsUntilAlone = 4096;

  /// Asking after another stream costs about as much as a few calls.
  static constexpr std::uint32_t kCallsPerLongTurn = 16;

  struct Search;
  struct Segment {
    Block* block;
    Lane* lane;
  };

  [[nodiscard]] Block* escalate(Search& search);
  [[nodiscard]] Block* place(Search& search, Heap& heap, Patience patience, bool past_budget);
  [[nodiscard]] std::size_t room_under(std::size_t bound) const noexcept;
  /// The budget follows the live bytes, of which the paused and the spilled need no room.
  [[nodiscard]] std::size_t resident_budget() const noexcept;
  /// What may be reserved before growth has idle memory elsewhere released.
  [[nodiscard]] std::size_t tolerated() const noexcept;
  void take_back_all_segments(const Order& order);
  /// Releases idle memory of the heaps other than `except` until at most `keep_bytes` are reserved.
  /// Only `Effort::utmost` touches arenas that have a handle.
  void release_down_to(std::size_t keep_bytes, const Order& order, Effort effort,
                       const Heap* except);

  [[nodiscard]] Block* take_with_new_segment(Lane& lane, std::size_t segment_bytes, Extent extent,
                                             std::size_t requested, Order& order, Effort effort);
  [[nodiscard]] Block* take_from_any_cache(Lane& lane, Extent extent, std::size_t requested,
                                           Order& order);

  Lanes& lanes_;
  const Caller host_{lanes_.host()};
  std::map<Address, Segment> segments_;
  std::size_t segment_bytes_ = 0;
  std::size_t peak_segment_bytes_ = 0;
  const Lane* last_user_ = nullptr;
  std::uint32_t calls_until_alone_ = 0;
};

}  // namespace memlane::detail
