// Finding a block in the heaps, and giving memory back. `stock_segments.cpp` serves the caches.
#include "pool/stock.hpp"

#include <algorithm>
#include <limits>
#include <mutex>

#include <memlane/error.hpp>

namespace memlane::detail {
namespace {

/// Releasing one heap's page to grow another costs several moves, and would be undone soon after.
/// So it starts only this far past the budget.
constexpr std::size_t kLeastTolerance = 8 * kMiB;
constexpr std::size_t kBudgetPerTolerance = 100;
/// Asking how much is free takes microseconds; finding out page by page that a request of this
/// size does not fit takes milliseconds.
constexpr std::size_t kAskFirstFrom = 1024 * kMiB;

Backing backing_for(const MemoryTraits& traits, const PoolSettings& settings) noexcept {
  if (settings.pass_through) return Backing::pass_through;
  const bool holds_a_page = !settings.limit || *settings.limit >= traits.granularity;
  return traits.virtual_memory && settings.move_pages && holds_a_page ? Backing::pages
                                                                      : Backing::chunks;
}

}  // namespace

struct Stock::Search {
  Space& space;
  Heap& heap;
  Extent extent;
  Order& order;
  Effort effort;
  std::size_t ceiling;  ///< The most that may be reserved: the limit, or what the device has.
};

Stock::Stock(MemorySource& source, const PoolSettings& settings, Lanes& lanes)
    : ledger(source),
      backing(backing_for(ledger.traits, settings)),
      limit(settings.limit),
      waits_before_growing(settings.stream_waits),
      budget(settings.slack),
      main(ledger, backing, true),
      arenas(ledger, backing, lanes),
      postponed(lanes),
      lanes_(lanes) {
  if (MemorySource* host = settings.spill ? source.spill_source() : nullptr) spill.emplace(*host);
}

Order Stock::begin_search(const Caller& caller) noexcept {
  lanes_.release_closed(ledger.discards);
  arenas.sweep();
  postponed.retry();
  return {caller, lanes_.next_round(), stream_waits};
}

Block* Stock::take(Space& space, Heap& from, Extent extent, Order& order, Effort effort) {
  if (backing != Backing::pass_through) {
    from.collect(order, &order.timeline());
    if (Block* block = from.take_ready(extent, order.timeline())) return block;
    // What an exclusive stream has left in the fine heap cannot be released before a barrier.
    if (order.is_exclusive() && space.is_coarse(&from)) {
      if (Block* block = space.small_heap().take_ready(extent, order.timeline())) return block;
    }
  }
  Search search{space, from,   extent,
                order, effort, limit.value_or(std::numeric_limits<std::size_t>::max())};
  const auto lower_ceiling = [&](std::size_t room) {
    search.ceiling = std::min(search.ceiling, ledger.reserved + room);
  };
  if (ledger.traits.bounded && extent.size >= kAskFirstFrom) lower_ceiling(ledger.available());
  // When the source runs out, try again within what it says is left, and then without growing.
  for (int refusals = 0; refusals < 3; ++refusals) {
    try {
      return escalate(search);
    } catch (const OutOfMemory&) {
      lower_ceiling(refusals == 0 ? ledger.available() : 0);
    }
  }
  return nullptr;
}

Block* Stock::escalate(Search& search) {
  Heap& heap = search.heap;
  const Patience patience = waits_before_growing ? Patience::prompt : Patience::none;
  if (search.space.has_leftovers_for(heap)) {
    const std::size_t room = room_under(resident_budget());
    if (heap.plan(search.extent, room, search.order, Patience::none).missing > room) {
      search.space.release_leftovers(peak_segment_bytes_, search.order);
    }
  }
  // Within the budget: grow or move idle pages, else wait for another stream, which costs overlap.
  if (Block* block = place(search, heap, Patience::none, false)) return block;
  if (Block* block = place(search, heap, patience, false)) return block;

  // Past it: grow by no more than is lacking, and give back what lies idle elsewhere.
  take_back_all_segments(search.order);
  const std::size_t growth = heap.plan(search.extent, 0, search.order, patience).growth;
  const std::size_t bound = std::min(tolerated(), search.ceiling);
  if (growth != 0 && (backing == Backing::pages || !ledger.traits.free_waits)) {
    release_down_to(bound - std::min(bound, growth), search.order, Effort::ordinary,
                    backing == Backing::pages ? &heap : nullptr);
  }
  if (Block* block = place(search, heap, patience, true)) return block;
  if (search.effort == Effort::ordinary) return nullptr;

  // At the ceiling: wait for anything that a stream can wait for, and take memory of either heap.
  if (Block* block = place(search, heap, Patience::late, true)) return block;
  Heap* other = search.space.other_heap(heap);
  return other != nullptr ? place(search, *other, Patience::late, true) : nullptr;
}

Block* Stock::place(Search& search, Heap& heap, Patience patience, bool past_budget) {
  const Allowance allowance{room_under(std::min(resident_budget(), search.ceiling)),
                            room_under(search.ceiling)};
  while (true) {
    const Plan plan = heap.plan(search.extent, allowance.freely, search.order, patience);
    if (plan.growth > (past_budget ? allowance.at_most : allowance.freely)) return nullptr;
    if (Block* block = heap.commit(plan, allowance, search.order)) return block;
  }
}

Block* Stock::grow(PagedHeap& heap, Block* block, std::size_t size, const Order& order) {
  const std::size_t growth = size - std::min(size, heap.reserved());
  std::size_t ceiling = limit.value_or(SIZE_MAX);
  if (ledger.traits.bounded && growth >= kAskFirstFrom) {
    ceiling = std::min(ceiling, ledger.reserved + ledger.available());
  }
  if (const std::size_t bound = std::min(tolerated(), ceiling); growth > room_under(bound)) {
    take_back_all_segments(order);
    release_down_to(bound - std::min(bound, growth), order, Effort::ordinary, &heap);
  }
  try {
    return growth <= room_under(ceiling) ? &heap.grow(block, size) : nullptr;
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

std::size_t Stock::tolerated() const noexcept {
  const std::size_t tolerance = std::max(kLeastTolerance, budget.bytes() / kBudgetPerTolerance);
  const std::size_t bytes = std::max(budget.bytes() + tolerance, ledger.peak_reserved);
  return bytes - std::min(bytes, unreserved());
}

std::size_t Stock::resident_budget() const noexcept {
  return budget.bytes() - std::min(budget.bytes(), unreserved());
}

bool Stock::could_release_after_barrier() {
  bool could = false;
  const auto look = [&](Heap& heap) { could = could || heap.has_unused_memory(); };
  main.for_each_heap(look);
  if (spill) spill->space.for_each_heap(look);
  for (const ArenaState& arena : arenas.all()) {
    arena.eager.for_each_heap(look);
    if (!arena.has_graphs()) arena.graphs.for_each_heap(look);
  }
  for (Lane& lane : lanes_.all()) {
    const std::lock_guard guard(lane.cache.lock());
    lane.cache.for_each_held([&](const Block& block) { could = could || ends_with_device(block); });
  }
  return could;
}

std::size_t Stock::room_under(std::size_t bound) const noexcept {
  return bound - std::min(bound, ledger.reserved);
}

void Stock::trim(std::size_t keep_bytes, const Order& order) {
  take_back_all_segments(order);
  release_down_to(keep_bytes, order, Effort::utmost, nullptr);
  arenas.remove_unused();
}

void Stock::release_down_to(std::size_t keep_bytes, const Order& order, Effort effort,
                            const Heap* except) {
  const auto release = [&](Heap& heap) {
    if (&heap != except && ledger.reserved > keep_bytes) {
      heap.release_idle(ledger.reserved - keep_bytes, order);
    }
  };
  const auto release_arena = [&](const ArenaState& arena) {
    arena.eager.for_each_heap(release);
    if (!arena.has_graphs()) arena.graphs.for_each_heap(release);
  };
  if (effort == Effort::ordinary) {
    arenas.visit_ownerless(release_arena);
  } else {
    std::ranges::for_each(arenas.all(), release_arena);
  }
  main.for_each_heap(release);
}

std::size_t Stock::largest_request(std::size_t available, const Order& order) {
  take_back_all_segments(order);
  std::size_t in_place = 0;
  std::size_t idle = 0;
  main.for_each_heap([&](Heap& heap) {
    heap.ranges().for_each_anchor(0, [&](const Block& block) {
      if (block.state != BlockState::free) return;
      // A graph's work cannot be waited for.
      if (!is_known_over(block.stamp) && block.stamp.timeline->backend() == nullptr) return;
      in_place = std::max(in_place, block.size);
      idle += heap.releasable(block);
    });
  });
  const std::size_t ceiling = std::min(limit.value_or(SIZE_MAX), ledger.reserved + available);
  const std::size_t room = ceiling - std::min(ceiling, ledger.reserved - idle);
  const bool takes_pages = backing == Backing::pages || !limit || *limit != ceiling;
  // A limit may have been set below what is reserved.
  if (ledger.reserved > ceiling || backing == Backing::pass_through) in_place = 0;
  return std::max(in_place,
                  align_down(room, takes_pages ? ledger.traits.granularity : kDefaultAlignment));
}

void Stock::for_each_pending(const Order& order, const std::function<void(const Stamp&)>& visit) {
  const auto is_over = [&](const Stamp& stamp) {
    if (order.is_over(stamp)) return true;
    visit(stamp);
    return false;
  };
  const auto search = [&](Heap& heap) { heap.collect_if(is_over); };
  main.for_each_heap(search);
  if (spill) spill->space.for_each_heap(search);
  for (const ArenaState& arena : arenas.all()) {
    arena.eager.for_each_heap(search);
    arena.graphs.for_each_heap(search);
  }
  for (Lane& lane : lanes_.all()) {
    const std::lock_guard guard(lane.cache.lock());
    lane.cache.collect(is_over);
    is_over({&lane.timeline, lane.cache.tick()});
  }
}

}  // namespace memlane::detail
