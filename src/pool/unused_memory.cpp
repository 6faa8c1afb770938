#include "pool/unused_memory.hpp"

#include <algorithm>
#include <mutex>

namespace memlane::detail {
namespace {

/// Whether the barrier would end some work on a block that is not live.
bool is_awaited(HeapSet& heaps, const Block& block, Emptier emptier) {
  const auto ends = [&](const Stamp& stamp) {
    return !is_known_over(stamp) &&
           !heaps.contexts().all()[stamp.timeline->index()].is_spared(emptier);
  };
  return block.state == BlockState::held ? std::ranges::any_of(*block.uses, ends)
                                         : ends(block.stamp);
}

}  // namespace

bool could_release_after_barrier(HeapSet& heaps, Emptier emptier) {
  const auto counts = [&](const Block& block) { return is_awaited(heaps, block, emptier); };
  bool could =
      (heaps.spill && heaps.spill->has_freed()) || releasable_after_barrier(heaps, emptier) != 0;
  if (heaps.spill) {
    heaps.spill->group.for_each_heap(
        [&](Heap& heap) { could = could || heap.unused_bytes(counts) != 0; });
  }
  for (StreamContext& context : heaps.contexts().all()) {
    const std::lock_guard guard(context.cache.lock());
    context.cache.for_each_held(
        [&](const Block& block) { could = could || (ends_with_device(block) && counts(block)); });
  }
  return could;
}

std::size_t releasable_after_barrier(HeapSet& heaps, Emptier emptier) {
  std::size_t bytes = 0;
  const auto add = [&](Heap& heap) {
    bytes +=
        heap.unused_bytes([&](const Block& block) { return is_awaited(heaps, block, emptier); });
  };
  heaps.main.for_each_heap(add);
  for (const ArenaState& arena : heaps.arenas.all()) {
    arena.eager.for_each_heap(add);
    if (!arena.has_graphs()) arena.graphs.for_each_heap(add);
  }
  return bytes;
}

bool has_hole_after_barrier(HeapSet& heaps, Emptier emptier, std::size_t size) {
  const HeapGroup& own = heaps.main.serving(emptier.framework);
  bool has = false;
  const auto look_at = [&](Heap& heap) {
    heap.for_each_unused_run([&](const Block& block) { return is_awaited(heaps, block, emptier); },
                             [&](const Block& first, const Block& last) {
                               has = has || last.end() - first.address >= size;
                             });
  };
  heaps.main.for_each_group([&](const HeapGroup& group) {
    if (group.is_open_to(own)) group.for_each_heap(look_at);
  });
  const Extent extent{align_up(std::max(size, std::size_t{1}), kDefaultAlignment)};
  if (has || extent.size >= StreamCache::kSizeBound) return has;
  return std::ranges::any_of(heaps.contexts().all(), [&](StreamContext& context) {
    if (context.is_spared(emptier) || !heaps.main.of(&context).is_open_to(own)) return false;
    const std::lock_guard guard(context.cache.lock());
    return !is_known_over({&context.timeline, context.cache.tick()}) &&
           context.cache.search(extent) != nullptr;
  });
}

std::size_t common_unused_bytes(HeapSet& heaps) {
  const HeapGroup& common = heaps.main.serving(nullptr);
  if (common.reserved() == 0) return 0;
  std::size_t bytes = 0;
  common.for_each_heap([&](Heap& heap) {
    heap.blocks().for_each_anchor(
        0, [&](const Block& block) { bytes += ends_with_device(block) ? block.size : 0; });
  });
  for (StreamContext& context : heaps.contexts().all()) {
    if (context.framework != nullptr) continue;
    const std::lock_guard guard(context.cache.lock());
    bytes += context.cache.segment_bytes() - context.cache.live_bytes();
  }
  return bytes;
}

std::size_t largest_request(HeapSet& heaps, std::size_t available, std::optional<std::size_t> bound,
                            const Framework* framework, const ReuseCheck& reuse) {
  heaps.segments.take_back_all(reuse);
  const HeapGroup& own = heaps.main.serving(framework);
  const std::size_t in_quota = heaps.room_in_quota(framework);
  std::size_t in_place = 0;
  std::size_t idle = 0;
  std::size_t own_idle = 0;
  heaps.main.for_each_group([&](const HeapGroup& group) {
    const std::size_t most_in_place = &group == &own ? SIZE_MAX : group.lends ? in_quota : 0;
    group.for_each_heap([&](Heap& heap) {
      heap.blocks().for_each_anchor(0, [&](const Block& block) {
        if (block.state != BlockState::free) return;
        // A graph's work cannot be waited for.
        if (!is_known_over(block.stamp) && block.stamp.timeline->backend() == nullptr) return;
        idle += heap.releasable(block);
        if (&group == &own) own_idle += heap.releasable(block);
        if (block.size <= most_in_place) in_place = std::max(in_place, block.size);
      });
    });
  });
  const std::size_t ceiling =
      std::min(bound.value_or(SIZE_MAX), heaps.account.reserved + available);
  std::size_t room = ceiling - std::min(ceiling, heaps.account.reserved - idle);
  room = std::min(room, std::min(room, in_quota) + own_idle);
  const bool takes_pages = heaps.backing == Backing::pages || bound != ceiling;
  // A limit may have been set below what is reserved.
  if (heaps.account.reserved > ceiling || heaps.backing == Backing::pass_through) in_place = 0;
  return std::max(in_place, align_down(room, takes_pages ? heaps.account.traits.granularity
                                                         : kDefaultAlignment));
}

}  // namespace memlane::detail
