#include "pool/heap_set.hpp"

#include <algorithm>
#include <limits>
#include <mutex>

#include <memlane/error.hpp>

#include "base/invariant.hpp"

namespace memlane::detail {
namespace {

/// Releasing one heap's page to grow another costs several moves, and would be undone soon after.
/// So it starts only this far past the budget.
constexpr std::size_t kLeastTolerance = 8 * kMiB;
constexpr std::size_t kBudgetPerTolerance = 100;
/// Asking how much is free takes microseconds; finding out page by page that a request of this
/// size does not fit takes milliseconds.
constexpr std::size_t kAskFirstFrom = 1024 * kMiB;
/// One small block that survives in a large page keeps all of it.
constexpr std::size_t kMostBorrowed = 384 * kMiB;
/// Where pages can be released to make room, doing so for this few is the tighter way.
constexpr std::size_t kBorrowFrom = 32 * kMiB;

Backing backing_for(const MemoryTraits& traits, const PoolSettings& settings) noexcept {
  if (settings.pass_through) return Backing::pass_through;
  const bool holds_a_page = !settings.limit || *settings.limit >= traits.granularity;
  return traits.virtual_memory && settings.move_pages && holds_a_page ? Backing::pages
                                                                      : Backing::chunks;
}

}  // namespace

struct HeapSet::Attempt {
  HeapGroup& group;
  Heap& heap;
  Extent extent;
  Search& search;
  Effort effort;
  std::size_t ceiling;  ///< The most that may be reserved: the limit, or what the device has.
};

HeapSet::HeapSet(MemorySource& source, const PoolSettings& settings, StreamContexts& contexts,
                 LargeBlockHint& hint)
    : account(source),
      backing(backing_for(account.traits, settings)),
      limit(settings.limit),
      waits_before_growing(settings.stream_waits),
      budget(settings.slack),
      main(account, backing),
      segments(main, contexts, hint),
      arenas(account, backing, contexts),
      deferred(contexts),
      contexts_(contexts) {
  if (MemorySource* host = settings.spill ? source.spill_source() : nullptr) {
    spill.emplace(*host, settings.spill_limit);
  }
}

ReuseCheck HeapSet::begin_search(const CallContext& call) noexcept {
  contexts_.release_closed(account.discards);
  arenas.sweep();
  deferred.retry();
  return {call, contexts_.next_round(), stream_waits};
}

Block* HeapSet::take(HeapGroup& group, Heap& from, Extent extent, Search& search, Effort effort) {
  if (backing != Backing::pass_through) {
    const Timeline& timeline = search.reuse.timeline();
    from.collect(search.reuse, &timeline);
    if (Block* block = from.take_ready(extent, timeline)) return block;
    // A medium block may take what is ready among the large ones. And what an exclusive stream has
    // left in another heap cannot be released before a barrier.
    const bool is_large = extent.padded() >= StreamCache::kSizeBound && effort == Effort::utmost;
    if (group.is_coarse(&from) ? search.reuse.is_exclusive() : is_large) {
      if (Block* block = group.take_ready_elsewhere(from, extent, timeline)) return block;
    }
  }
  Attempt attempt{group, from, extent, search, effort, search.limit.value_or(SIZE_MAX)};
  const auto lower_ceiling = [&](std::size_t room) {
    attempt.ceiling = std::min(attempt.ceiling, account.reserved + room);
  };
  if (account.traits.bounded && extent.size >= kAskFirstFrom) lower_ceiling(account.available());
  // When the source runs out, try again within what it says is left, and then without growing.
  for (int refusals = 0; refusals < 3; ++refusals) {
    try {
      return escalate(attempt);
    } catch (const OutOfMemory&) {
      lower_ceiling(refusals == 0 ? account.available() : 0);
    }
  }
  return nullptr;
}

Block* HeapSet::escalate(Attempt& attempt) {
  Heap& heap = attempt.heap;
  const ReuseCheck& reuse = attempt.search.reuse;
  Block* block = nullptr;
  const auto settles = [&](Heap& from, WaitPolicy policy, bool past_budget) {
    block = place(attempt, from, policy, past_budget);
    return block != nullptr || attempt.search.is_put_off();
  };
  const WaitPolicy policy = waits_before_growing ? WaitPolicy::prompt : WaitPolicy::none;
  if (attempt.group.has_leftovers_for(heap)) {
    const std::size_t room = room_under(resident_budget());
    if (heap.plan(attempt.extent, room, reuse, WaitPolicy::none).missing > room) {
      attempt.group.release_leftovers(segments.peak_bytes(), reuse);
    }
  }
  // Within the budget: grow or move idle pages, else wait for another stream, which costs overlap.
  if (settles(heap, WaitPolicy::none, false)) return block;
  if (waits_before_growing && settles(heap, policy, false)) return block;

  // Past it: grow by no more than is lacking, and give back what lies idle elsewhere.
  segments.take_back_all(reuse);
  const std::size_t growth = heap.plan(attempt.extent, 0, reuse, policy).growth;
  if (growth != 0) {
    if ((block = borrow(attempt)) != nullptr || attempt.search.is_put_off()) return block;
  }
  if (growth != 0 && (backing == Backing::pages || !account.traits.free_waits)) {
    make_room(attempt, growth);
  }
  if (settles(heap, policy, true) || attempt.effort == Effort::ordinary) return block;

  // At the ceiling: wait for anything that a stream can wait for, and take memory of any heap.
  if (settles(heap, WaitPolicy::late, true)) return block;
  Heap* other = attempt.group.other_heap(heap);
  bool is_settled = other != nullptr && settles(*other, WaitPolicy::late, true);
  attempt.group.for_each_heap([&](Heap& each) {
    if (is_settled || &each == &heap || &each == other) return;
    is_settled = settles(each, WaitPolicy::late, true);
  });
  return is_settled ? block : take_others_hole(attempt);
}

Block* HeapSet::take_others_hole(Attempt& attempt) {
  HeapGroup& group = attempt.group;
  const ReuseCheck& reuse = attempt.search.reuse;
  if (!group.may_borrow() || backing == Backing::pass_through) return nullptr;
  const std::size_t in_quota = room_in_quota(attempt.search.framework);
  const bool lacks_quota =
      in_quota < attempt.extent.size || in_quota <= room_under(attempt.ceiling);
  if (lacks_quota || account.reserved > attempt.ceiling) return nullptr;
  Block* block = nullptr;
  main.for_each_group([&](const HeapGroup& other) {
    if (&other == &group || !other.lends) return;
    other.for_each_heap([&](Heap& heap) {
      if (block != nullptr) return;
      heap.collect(reuse, &reuse.timeline());
      block = heap.take_ready(attempt.extent, reuse.timeline());
    });
  });
  group.has_borrowed = group.has_borrowed || block != nullptr;
  return block;
}

void HeapSet::make_room(const Attempt& attempt, std::size_t growth) {
  const ReuseCheck& reuse = attempt.search.reuse;
  const Heap* except = backing == Backing::pages ? &attempt.heap : nullptr;
  attempt.group.for_each_heap([&](Heap& heap) {
    const std::size_t room = room_in_quota(attempt.search.framework);
    if (&heap != except && growth > room) heap.release_idle(growth - room, reuse);
  });
  const std::size_t bound = std::min(tolerated(), attempt.ceiling);
  release_down_to(bound - std::min(bound, growth), reuse, Effort::ordinary, except);
}

Block* HeapSet::borrow(Attempt& attempt) {
  HeapGroup& group = attempt.group;
  const ReuseCheck& reuse = attempt.search.reuse;
  if (group.is_coarse(&attempt.heap)) {
    Heap& fine = group.small_heap();
    // For any other stream the small pages can be released, which is done once and not at each use.
    const bool has_enough = reuse.is_exclusive() && fine.reserved() >= attempt.extent.size &&
                            fine.plan(attempt.extent, 0, reuse, WaitPolicy::none).growth == 0;
    return has_enough ? place(attempt, fine, WaitPolicy::none, false) : nullptr;
  }
  if (backing != Backing::pages) return nullptr;  // A segment would keep a whole chunk.
  // Beside other streams a segment would keep a large page from them, to save a small one.
  const bool is_worth_it = attempt.effort == Effort::ordinary && !is_shared() &&
                           (reuse.is_exclusive() || attempt.heap.reserved() >= kBorrowFrom) &&
                           segments.borrowed_bytes() < kMostBorrowed;
  return is_worth_it ? group.take_ready_elsewhere(attempt.heap, attempt.extent, reuse.timeline())
                     : nullptr;
}

Block* HeapSet::place(Attempt& attempt, Heap& heap, WaitPolicy policy, bool past_budget) {
  Search& search = attempt.search;
  const std::size_t room = std::min(room_under(attempt.ceiling), room_in_quota(search.framework));
  const Allowance allowance{std::min(room_under(resident_budget()), room), room};
  while (true) {
    const Plan plan = heap.plan(attempt.extent, allowance.freely, search.reuse, policy);
    if (plan.growth > (past_budget ? allowance.at_most : allowance.freely)) return nullptr;
    if (search.mapper != nullptr && heap.claim(plan, allowance, *search.mapper)) return nullptr;
    if (Block* block = heap.commit(plan, allowance, search.reuse)) return block;
  }
}

Block* HeapSet::grow(GrowingHeap& heap, Block* block, std::size_t size, const ReuseCheck& reuse) {
  const std::size_t growth = size - std::min(size, heap.reserved());
  std::size_t ceiling = limit.value_or(SIZE_MAX);
  if (account.traits.bounded && growth >= kAskFirstFrom) {
    ceiling = std::min(ceiling, account.reserved + account.available());
  }
  if (const std::size_t bound = std::min(tolerated(), ceiling); growth > room_under(bound)) {
    segments.take_back_all(reuse);
    release_down_to(bound - std::min(bound, growth), reuse, Effort::ordinary, &heap);
  }
  try {
    return growth <= room_under(ceiling) ? &heap.grow(block, size) : nullptr;
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

std::size_t HeapSet::tolerated() const noexcept {
  const std::size_t tolerance = std::max(kLeastTolerance, budget.bytes() / kBudgetPerTolerance);
  const std::size_t bytes = std::max(budget.bytes() + tolerance, account.peak_reserved);
  return bytes - std::min(bytes, unreserved());
}

std::size_t HeapSet::resident_budget() const noexcept {
  return budget.bytes() - std::min(budget.bytes(), unreserved());
}

std::size_t HeapSet::held_by(const Framework& framework) const noexcept {
  const std::size_t bytes = framework.heaps.reserved() + framework.segment_bytes;
  std::size_t evicted = framework.heaps.evicted();
  if (account.evicted != evicted) {
    for (const ArenaState& arena : arenas.all()) {
      if (arena.framework == &framework) evicted += arena.eager.evicted();
    }
  }
  // Guard mode's blocks lie outside its heaps, and so do those in others' holes.
  const std::size_t live = framework.live_bytes();
  return std::max(bytes - std::min(bytes, evicted), live - std::min(live, unreserved()));
}

std::size_t HeapSet::room_in_quota(const Framework* framework) const noexcept {
  if (framework == nullptr || !framework->has_quota()) return SIZE_MAX;
  const std::size_t quota = framework->quota;
  return quota - std::min(quota, held_by(*framework));
}

void HeapSet::validate() const {
  std::size_t bytes = 0;
  for_each_heap([&](const Heap& heap) {
    heap.validate();
    bytes += heap.reserved();
  });
  // The account also has frameworks' own segments, and strict guard mode's pages.
  require_invariant(bytes <= account.reserved + unreserved(), "the account covers every heap");
  segments.validate();
  std::size_t by_streams = 0;
  for (const StreamContext& context : contexts_.all()) by_streams += context.withheld;
  require_invariant(by_streams == withheld, "what the streams withhold adds up");
}

std::size_t HeapSet::room_under(std::size_t bound) const noexcept {
  return bound - std::min(bound, account.reserved);
}

void HeapSet::trim(std::size_t keep_bytes, const ReuseCheck& reuse) {
  if (spill) spill->collect(reuse);
  segments.take_back_all(reuse);
  release_down_to(keep_bytes, reuse, Effort::utmost, nullptr);
  arenas.remove_unused();
}

void HeapSet::release_down_to(std::size_t keep_bytes, const ReuseCheck& reuse, Effort effort,
                              const Heap* except) {
  const auto release = [&](Heap& heap) {
    if (&heap != except && account.reserved > keep_bytes) {
      heap.release_idle(account.reserved - keep_bytes, reuse);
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

void HeapSet::for_each_pending(const ReuseCheck& reuse,
                               const std::function<void(const Stamp&)>& visit) {
  const auto is_over = [&](const Stamp& stamp) {
    if (reuse.is_over(stamp)) return true;
    visit(stamp);
    return false;
  };
  if (spill) spill->collect(is_over, reuse);
  for_each_heap([&](Heap& heap) { heap.collect_if(is_over); });
  for (StreamContext& context : contexts_.all()) {
    const std::lock_guard guard(context.cache.lock());
    context.cache.collect(is_over);
    is_over({&context.timeline, context.cache.tick()});
  }
}

}  // namespace memlane::detail
