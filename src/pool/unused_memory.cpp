#include "pool/unused_memory.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_set>

namespace memlane::detail {
namespace {

/// Finds the runs of neighbouring blocks that are not live, and on which a barrier would end some
/// work. A visitor is given the first and the last block of each.
class Survey {
 public:
  Survey(HeapSet& heaps, Emptier emptier) : heaps_(heaps), emptier_(emptier) {
    for (StreamContext& context : heaps.contexts().all()) {
      for_each_run(context.cache, [&](const Block& first, const Block& last) {
        has_runs_in_caches_ = true;
        // A segment goes back with its stream's pending work.
        const bool stays =
            context.is_spared(emptier) && !is_known_over({&context.timeline, context.cache.tick()});
        if (first.before == nullptr && last.after == nullptr && !stays) {
          emptied_.insert(&heaps.segments.starting_at(first.address));
        }
      });
    }
  }

  [[nodiscard]] bool has_runs_in_caches() const noexcept { return has_runs_in_caches_; }

  template <typename Visit>
  void for_each_run(Heap& heap, Visit visit) const {
    const auto look_at = [&](const Block& first) {
      if (!is_unused(first.before)) visit_from(first, visit);
    };
    heap.blocks().for_each_anchor(0, look_at);
    for (const Block* segment : emptied_) {
      if (segment->region->heap == &heap) look_at(*segment);
    }
  }

  /// Only the runs that have a held block.
  template <typename Visit>
  void for_each_run(StreamCache& cache, Visit visit) const {
    const std::lock_guard guard(cache.lock());
    cache.for_each_held([&](const Block& held) {
      const bool follows_free = held.before != nullptr && held.before->state == BlockState::free;
      const Block& first = follows_free ? *held.before : held;
      if (is_unused(&held) && !is_unused(first.before)) visit_from(first, visit);
    });
  }

  [[nodiscard]] std::size_t releasable(Heap& heap) const {
    std::size_t bytes = 0;
    for_each_run(heap, [&](const Block& first, const Block& last) {
      bytes += heap.releasable(first, last);
    });
    return bytes;
  }

  /// Of the device's memory.
  [[nodiscard]] std::size_t releasable() const {
    std::size_t bytes = 0;
    const auto add = [&](Heap& heap) { bytes += releasable(heap); };
    heaps_.main.for_each_heap(add);
    for (const ArenaState& arena : heaps_.arenas.all()) {
      arena.eager.for_each_heap(add);
      if (!arena.has_graphs()) arena.graphs.for_each_heap(add);
    }
    return bytes;
  }

 private:
  [[nodiscard]] bool is_unused(const Block* block) const {
    return block != nullptr && (ends_with_device(*block) || emptied_.contains(block));
  }
  /// Whether the barrier would end some work on an unused block.
  [[nodiscard]] bool is_awaited(const Block& block) const {
    const auto ends = [&](const Stamp& stamp) {
      return !is_known_over(stamp) &&
             !heaps_.contexts().all()[stamp.timeline->index()].is_spared(emptier_);
    };
    if (block.state == BlockState::held) return std::ranges::any_of(*block.uses, ends);
    return emptied_.contains(&block) || ends(block.stamp);
  }

  template <typename Visit>
  void visit_from(const Block& first, Visit& visit) const {
    const Block* last = nullptr;
    bool counts = false;
    for (const Block* block = &first; is_unused(block); block = block->after) {
      last = block;
      counts = counts || is_awaited(*block);
    }
    if (counts) visit(first, *last);
  }

  HeapSet& heaps_;
  const Emptier emptier_;
  /// The segments that only freed blocks keep in their caches, for another stream's work.
  std::unordered_set<const Block*> emptied_;
  bool has_runs_in_caches_ = false;
};

}  // namespace

bool could_release_after_barrier(HeapSet& heaps, Emptier emptier) {
  const Survey survey(heaps, emptier);
  bool could = survey.has_runs_in_caches() || survey.releasable() != 0;
  if (heaps.spill) {
    could = could || heaps.spill->has_freed();
    heaps.spill->group.for_each_heap(
        [&](Heap& heap) { could = could || survey.releasable(heap) != 0; });
  }
  return could;
}

std::size_t releasable_after_barrier(HeapSet& heaps, Emptier emptier) {
  return Survey(heaps, emptier).releasable();
}

bool has_hole_after_barrier(HeapSet& heaps, Emptier emptier, std::size_t size) {
  const Survey survey(heaps, emptier);
  const HeapGroup& own = heaps.main.serving(emptier.framework);
  bool has = false;
  const auto look_at = [&](const Block& first, const Block& last) {
    has = has || last.end() - first.address >= size;
  };
  heaps.main.for_each_group([&](const HeapGroup& group) {
    if (!group.is_open_to(own)) return;
    group.for_each_heap([&](Heap& heap) { survey.for_each_run(heap, look_at); });
  });
  const Extent extent{align_up(std::max(size, std::size_t{1}), kDefaultAlignment)};
  if (has || extent.size >= StreamCache::kSizeBound) return has;
  return std::ranges::any_of(heaps.contexts().all(), [&](StreamContext& context) {
    if (context.is_spared(emptier) || !heaps.main.of(&context).is_open_to(own)) return false;
    survey.for_each_run(context.cache, look_at);
    const std::lock_guard guard(context.cache.lock());
    return has || (!is_known_over({&context.timeline, context.cache.tick()}) &&
                   context.cache.search(extent) != nullptr);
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
                            std::size_t alignment, const Framework* framework,
                            const ReuseCheck& reuse) {
  heaps.segments.take_back_all(reuse);
  const HeapGroup& own = heaps.main.serving(framework);
  const std::size_t in_quota = heaps.room_in_quota(framework);
  // A framework's sizes are rounded up to their alignment.
  const std::size_t grain = framework != nullptr ? alignment : kDefaultAlignment;
  std::size_t in_place = 0;
  std::size_t idle = 0;
  std::size_t own_idle = 0;
  heaps.main.for_each_group([&](const HeapGroup& group) {
    group.for_each_heap([&](Heap& heap) {
      heap.blocks().for_each_anchor(0, [&](const Block& block) {
        if (block.state != BlockState::free) return;
        // A graph's work cannot be waited for.
        if (!is_known_over(block.stamp) && block.stamp.timeline->backend() == nullptr) return;
        idle += heap.releasable(block);
        if (&group != &own) return;  // Another's hole is not sure to be lent.
        own_idle += heap.releasable(block);
        const Address begin = std::min(align_up(block.address, alignment), block.end());
        in_place = std::max(in_place, align_down(block.end() - begin, grain));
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
  if (takes_pages) room = align_down(room, heaps.account.traits.granularity);
  if (heaps.backing != Backing::pages) room -= std::min(room, Extent{0, alignment}.padded());
  const std::size_t largest = std::max(in_place, align_down(room, grain));
  if (framework == nullptr) return largest;
  // A quota may have been set below what is live.
  const std::size_t quota = framework->quota;
  return std::min(largest, align_down(quota - std::min(quota, framework->live_bytes()), grain));
}

}  // namespace memlane::detail
