// All the memory of a pool, and the steps that find a block in it, cheapest first.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "pool/arenas.hpp"
#include "pool/budget.hpp"
#include "pool/cache_segments.hpp"
#include "pool/main_heaps.hpp"
#include "pool/pages/growing_heap.hpp"
#include "pool/settings.hpp"
#include "pool/spill.hpp"
#include "pool/streams/deferred_frees.hpp"
#include "pool/streams/stream_contexts.hpp"

namespace memlane::detail {

/// The terms of one request's search for memory.
struct Search {
  ReuseCheck reuse;
  std::optional<std::size_t> limit;
  const Framework* framework = nullptr;  ///< Whose quota bounds it too, if any.
  /// If given, it may be handed many pages to map or move, and the search then finds nothing.
  Mapper* mapper = nullptr;

  /// The most that the request's own heaps could ever hold.
  [[nodiscard]] std::optional<std::size_t> group_limit() const noexcept {
    if (framework == nullptr || !framework->has_quota()) return limit;
    return std::min(framework->quota.load(), limit.value_or(SIZE_MAX));
  }
  [[nodiscard]] bool is_put_off() const noexcept { return mapper != nullptr && mapper->has_work(); }
};

/// Every call needs the pool's lock, and none blocks the host on a stream.
class HeapSet {
 public:
  /// `utmost` is for when the alternative is to fail. A cache's segment, which could be smaller, is
  /// first sought with `ordinary`.
  enum class Effort : std::uint8_t { ordinary, utmost };

  HeapSet(MemorySource& source, const PoolSettings& settings, StreamContexts& contexts,
          LargeBlockHint& hint);

  /// Starts a search: brings the contexts, arenas and deferred frees up to date.
  [[nodiscard]] ReuseCheck begin_search(const CallContext& call) noexcept;
  /// For no stream.
  [[nodiscard]] ReuseCheck begin_search() noexcept { return begin_search(host_); }

  /// A block from one of the heaps of `group`, or null. `from` is the one that suits it.
  [[nodiscard]] Block* take(HeapGroup& group, Heap& from, Extent extent, Search& search,
                            Effort effort);

  /// `GrowingHeap::grow`, after making room for it. Null if there is none.
  [[nodiscard]] Block* grow(GrowingHeap& heap, Block* block, std::size_t size,
                            const ReuseCheck& reuse);
  /// At least the live bytes that are paused or spilled, and so not reserved.
  [[nodiscard]] std::size_t unreserved() const noexcept {
    return account.evicted + (spill ? spill->account.reserved : 0);
  }

  /// Releases what is idle and over until at most `keep_bytes` are reserved.
  void trim(std::size_t keep_bytes, const ReuseCheck& reuse);

  /// How much more may be reserved.
  [[nodiscard]] std::size_t room_under(std::size_t bound) const noexcept;
  /// How much of the device a framework's heaps and segments take.
  [[nodiscard]] std::size_t held_by(const Framework& framework) const noexcept;
  /// How much more they may take. It has no bound for null.
  [[nodiscard]] std::size_t room_in_quota(const Framework* framework) const noexcept;

  /// Visits the stamps that keep unused memory out of reach.
  void for_each_pending(const ReuseCheck& reuse, const std::function<void(const Stamp&)>& visit);

  /// Notes a call that takes or frees heap memory.
  void note_user(const StreamContext& context) noexcept {
    if (&context != last_user_) {
      if (last_user_ != nullptr) calls_until_alone_ = kCallsUntilAlone;
      last_user_ = &context;
    } else if (calls_until_alone_ != 0) {
      --calls_until_alone_;
    }
  }
  /// Whether `context` is about to follow a long turn of another stream. What that stream left is
  /// then worth a look before the request settles for whatever else is ready.
  [[nodiscard]] bool starts_a_turn(const StreamContext& context) const noexcept {
    return &context != last_user_ && calls_until_alone_ + kCallsPerLongTurn <= kCallsUntilAlone;
  }
  void forget_user(const StreamContext* context) noexcept {
    if (context == last_user_) last_user_ = nullptr;
  }
  /// Whether `context` has had the heaps to itself for so long that `note_user` has nothing to
  /// note.
  [[nodiscard]] bool is_alone(const StreamContext& context) const noexcept {
    return &context == last_user_ && !is_shared();
  }
  /// Whether several streams use the heaps, so that frees should record their events promptly.
  [[nodiscard]] bool is_shared() const noexcept { return calls_until_alone_ != 0; }

  /// Both follow the large blocks of exclusive streams.
  void note_taken(StreamContext& context, std::size_t bytes) noexcept {
    const std::size_t again = std::min(context.withheld, bytes);
    context.withheld -= again;
    withheld -= again;
  }
  void note_freed(StreamContext& context, std::size_t bytes) noexcept {
    context.withheld += bytes;
    withheld += bytes;
  }
  /// What an exclusive stream has freed serves no other, so beside others the pool needs it as if
  /// it were live. This is how much, once `context` has taken `bytes` more.
  [[nodiscard]] std::size_t withheld_beside(const StreamContext& context,
                                            std::size_t bytes) const noexcept {
    return withheld == context.withheld ? 0 : withheld - std::min(context.withheld, bytes);
  }
  /// Visits every heap: the main ones, those of the arenas, and those for spilling.
  template <typename Visit>
  void for_each_heap(Visit visit) const {
    main.for_each_heap(visit);
    if (spill) spill->group.for_each_heap(visit);
    for (const ArenaState& arena : arenas.all()) {
      arena.eager.for_each_heap(visit);
      arena.graphs.for_each_heap(visit);
    }
  }
  [[nodiscard]] StreamContexts& contexts() const noexcept { return contexts_; }
  void validate() const;

  MemoryAccount account;
  const Backing backing;
  std::optional<std::size_t> limit;
  const bool waits_before_growing;
  Budget budget;
  MainHeaps main;
  CacheSegments segments;
  Arenas arenas;
  DeferredFrees deferred;
  std::optional<Spill> spill;
  std::uint64_t stream_waits = 0;
  std::size_t withheld = 0;  ///< The sum of the contexts' `withheld`.

 private:
  /// A stream that has had the heaps to itself for this many calls stops recording events.
  static constexpr std::uint32_t kCallsUntilAlone = 4096;

  /// Asking after another stream costs about as much as a few calls.
  static constexpr std::uint32_t kCallsPerLongTurn = 16;

  struct Attempt;

  [[nodiscard]] Block* escalate(Attempt& attempt);
  /// A block in the other size of page, or null. Releasing those pages to make room would cost many
  /// calls, and what an exclusive stream has left in them cannot be released at all.
  [[nodiscard]] Block* borrow(Attempt& attempt);
  /// A block in the pages of another group, or null.
  [[nodiscard]] Block* take_others_hole(Attempt& attempt);
  [[nodiscard]] Block* place(Attempt& attempt, Heap& heap, WaitPolicy policy, bool past_budget);
  /// Releases idle memory of the heaps other than the attempt's, so that `growth` fits.
  void make_room(const Attempt& attempt, std::size_t growth);
  /// The budget follows the live bytes, of which the paused and the spilled need no room.
  [[nodiscard]] std::size_t resident_budget() const noexcept;
  /// What may be reserved before growth has idle memory elsewhere released.
  [[nodiscard]] std::size_t tolerated() const noexcept;
  /// Releases idle memory of the heaps other than `except` until at most `keep_bytes` are reserved.
  /// Only `Effort::utmost` touches arenas that have a handle.
  void release_down_to(std::size_t keep_bytes, const ReuseCheck& reuse, Effort effort,
                       const Heap* except);

  StreamContexts& contexts_;
  const CallContext host_{contexts_.host()};
  const StreamContext* last_user_ = nullptr;
  std::uint32_t calls_until_alone_ = 0;
};

}  // namespace memlane::detail
