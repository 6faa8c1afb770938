#include "pool/small_blocks.hpp"

#include <mutex>

namespace memlane::detail {
namespace {

Block* take_from_any_cache(HeapSet& heaps, StreamContext& context, Extent extent,
                           std::size_t requested, Search& search) {
  ReuseCheck& reuse = search.reuse;
  {
    // Blocks that other streams still use become this stream's again once it has waited for them.
    const std::lock_guard cache_lock(context.cache.lock());
    context.cache.collect([&](const Stamp& use) {
      if (!reuse.allows(use, WaitPolicy::late)) return false;
      reuse.follow(use);
      context.cache.note_work(reuse.take_history().tick);
      return true;
    });
  }
  const HeapGroup& own = heaps.main.of(&context);
  const bool may_borrow =
      own.may_borrow() && heaps.room_in_quota(search.framework) >= heaps.account.traits.granularity;
  for (StreamContext& other : heaps.contexts().all()) {
    const HeapGroup& group = heaps.main.of(&other);
    if (&group != &own && !(may_borrow && group.lends)) continue;
    const std::lock_guard cache_lock(other.cache.lock());
    other.cache.collect([&](const Stamp& use) { return reuse.is_over(use); });
    Block* block = other.cache.search(extent);
    const Stamp last_use{&other.timeline, other.cache.tick()};
    if (block == nullptr || !reuse.allows(last_use, WaitPolicy::late)) continue;
    reuse.follow(last_use);
    return &other.cache.allocate_from(*block, extent, requested);
  }
  return nullptr;
}

}  // namespace

Block* take_small(HeapSet& heaps, StreamContext& context, Extent extent, std::size_t requested,
                  Search& search) {
  StreamCache& cache = context.cache;
  std::size_t usual_bytes = 0;
  {
    const std::lock_guard cache_lock(cache.lock());
    cache.collect([&](const Stamp& use) { return search.reuse.is_over(use); });
    if (Block* block = cache.allocate(extent, requested)) return block;
    usual_bytes = cache.segment_size_for(extent);
  }
  HeapGroup& group = heaps.main.of(&context);
  const auto take_segment = [&](std::size_t bytes, HeapSet::Effort effort) {
    return heaps.take(group, group.small_heap(), {bytes, extent.alignment}, search, effort);
  };
  Block* segment = take_segment(usual_bytes, HeapSet::Effort::ordinary);
  if (segment == nullptr) segment = take_segment(extent.size, HeapSet::Effort::utmost);
  if (segment == nullptr) {
    return take_from_any_cache(heaps, context, extent, requested, search);
  }
  const std::lock_guard cache_lock(cache.lock());
  return &cache.allocate_from(heaps.segments.add(context, *segment), extent, requested);
}

}  // namespace memlane::detail
