#include "residency/pause.hpp"

#include <algorithm>
#include <mutex>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "pool/blocks/block_table.hpp"
#include "pool/heap_set.hpp"

namespace memlane::detail {
namespace {

class PauseChooser {
 public:
  PauseChooser(Pause& pause, StreamContexts& contexts, const std::set<Address>& kept,
               const ReuseCheck& reuse, bool keeps_blocks_whole)
      : pause_(pause),
        contexts_(contexts),
        stamp_(pause.context->timeline.open_stamp()),
        kept_(kept),
        reuse_(reuse),
        keeps_blocks_whole_(keeps_blocks_whole) {}

  [[nodiscard]] bool has_tag(const std::set<ScopeId>& scopes) {
    return std::ranges::all_of(scopes, [&](ScopeId scope) { return has_tag(scope); });
  }

  void choose_large(Block& block) {
    if (choose(block)) chosen_.insert(block.address);
  }

  /// A segment is chosen if all its live blocks are. The cache's lock is held.
  void choose_small(StreamContext& context) {
    StreamCache& cache = context.cache;
    cache.collect([&](const Stamp& use) { return reuse_.is_over(use); });
    std::vector<Address> live;
    cache.for_each_live([&](const Block& block) { live.push_back(block.address); });
    std::unordered_set<const Block*> own;
    for (const Address address : live) {
      if (Block* block = cache.find(address); choose(*block)) own.insert(block);
    }
    if (!is_whole() && !reuse_.is_over({&context.timeline, cache.tick()})) return;

    const auto is_in_the_way = [&](const Block& block) {
      if (block.state == BlockState::taken) return !own.contains(&block);
      return block.state == BlockState::held && !is_whole();
    };
    for (const Address address : live) {
      // Each segment is walked once, from its lowest live block.
      Block* first = cache.find(address);
      while (first->before != nullptr && first->before->state != BlockState::taken) {
        first = first->before;
      }
      if (first->before != nullptr) continue;
      Block* block = first;
      while (block != nullptr && !is_in_the_way(*block)) block = block->after;
      if (block != nullptr) continue;
      for (block = first; block != nullptr; block = block->after) {
        if (block->state != BlockState::taken) cache.withhold(*block, stamp_);
      }
      chosen_.insert(first->address);
    }
  }

  /// Call it after `choose_large` and `choose_small`. `with_scratch` takes the free blocks too,
  /// which graphs may use.
  void choose_pages(const HeapGroup& group, bool with_scratch) {
    group.for_each_heap([&](Heap& each) {
      auto& heap = static_cast<PagedHeap&>(each);
      heap.collect(reuse_);
      for (const auto& region : heap.table().regions()) {
        choose_pages(heap, *region, with_scratch || is_whole());
      }
    });
  }

 private:
  // What lies on a page.
  static constexpr unsigned kOwn = 1;
  static constexpr unsigned kOthers = 2;

  [[nodiscard]] bool is_whole() const noexcept { return pause_.tag.empty(); }

  [[nodiscard]] bool has_tag(ScopeId scope) {
    if (is_whole() || scope == 0) return is_whole();
    const auto [known, is_new] = answers_.try_emplace(scope);
    if (is_new) {
      const std::string path = '/' + scope_with(scope).path() + '/';
      known->second = path.find('/' + pause_.tag + '/') != std::string::npos;
    }
    return known->second;
  }

  bool choose(Block& block) {
    const AddressRange range{block.address, block.end()};
    const bool is_kept = kept_.lower_bound(range.begin) != kept_.lower_bound(range.end);
    if (!has_tag(block.origin.scope) || is_kept || is_paused(range)) return false;
    if (block.uses) forget_open_use(*block.uses, stamp_.timeline);
    block.add_use(stamp_);
    pause_.blocks.push_back(range);
    return true;
  }

  [[nodiscard]] unsigned sort_of(const Block& block, bool with_scratch) const {
    if (block.state == BlockState::taken) return chosen_.contains(block.address) ? kOwn : kOthers;
    if (with_scratch) return kOwn;
    return block.state == BlockState::held || block.stamp.timeline != nullptr ? kOthers : 0;
  }

  /// After the pause's barrier, only a graph can still use an old address of a page.
  [[nodiscard]] bool has_alias_in_use(const Page& page) const noexcept {
    return std::ranges::any_of(page.mappings, [&](SlotRef at) {
      const Timeline* timeline = at.region->slots[at.slot].last_use.timeline;
      return timeline != nullptr &&
             contexts_.all()[timeline->index()].is_spared(kFromAllFrameworks);
    });
  }

  void choose_pages(PagedHeap& heap, Region& region, bool with_scratch) {
    std::vector<unsigned> sorts(region.slots.size());
    const auto for_each_block = [&](auto visit) {
      for (Block* block = region.first; block != nullptr; block = block->after) {
        if (block->state == BlockState::gap) continue;
        const std::size_t first = (block->address - region.base) / heap.page_bytes();
        const std::size_t last = (block->end() - 1 - region.base) / heap.page_bytes();
        visit(*block, std::span(sorts).subspan(first, last + 1 - first));
      }
    };
    for_each_block([&](const Block& block, std::span<unsigned> under) {
      for (unsigned& sort : under) sort |= sort_of(block, with_scratch);
    });
    for (std::size_t slot = 0; slot < sorts.size(); ++slot) {
      if ((sorts[slot] & kOwn) == 0) continue;
      Page& page = *region.page_at(slot);
      // Even a page that stays must not leave for an old address, and free a paused one for reuse.
      if (page.is_evicted || has_alias_in_use(page) || !heap.table().unmap_aliases(page))
        sorts[slot] |= kOthers;
    }
    for (bool has_grown = keeps_blocks_whole_; std::exchange(has_grown, false);) {
      for_each_block([&](const Block& block, std::span<unsigned> under) {
        const auto going = static_cast<std::size_t>(std::ranges::count(under, kOwn));
        if (block.state != BlockState::taken || going == 0 || going == under.size()) return;
        for (unsigned& sort : under) sort |= kOthers;
        has_grown = true;
      });
    }
    for (std::size_t slot = 0; slot < sorts.size(); ++slot) {
      if (sorts[slot] != kOwn) continue;
      Page& page = *region.page_at(slot);
      pause_.pages[heap.table().address_of(page)] = {&heap, &page};
    }
    for_each_block([&](Block& block, std::span<unsigned> under) {
      if (block.state != BlockState::taken && std::ranges::count(under, kOwn) != 0) {
        heap.blocks().withhold(block, stamp_);
      }
    });
  }

  Pause& pause_;
  StreamContexts& contexts_;
  const Stamp stamp_;
  const std::set<Address>& kept_;
  const ReuseCheck& reuse_;
  /// Paused pages may stay usable, in host memory, and the driver cannot copy a block of two kinds.
  const bool keeps_blocks_whole_;
  std::unordered_map<ScopeId, bool> answers_;
  std::unordered_set<Address> chosen_;  // The heaps' blocks: large ones, and segments.
};

}  // namespace

void choose_paused(Pause& pause, HeapSet& heaps, StreamContexts& contexts, BlockTable& large_blocks,
                   const std::set<Address>& kept, const ReuseCheck& reuse) {
  PauseChooser chooser(pause, contexts, kept, reuse, heaps.spill.has_value());
  large_blocks.for_each([&](Block& block) {
    if (!heaps.spill || !heaps.spill->is_moving(block)) chooser.choose_large(block);
  });
  for (StreamContext& context : contexts.all()) {
    const std::lock_guard guard(context.cache.lock());
    chooser.choose_small(context);
  }
  heaps.main.for_each_group([&](HeapGroup& group) { chooser.choose_pages(group, false); });
  for (const ArenaState& arena : heaps.arenas.all()) {
    chooser.choose_pages(arena.eager, false);
    // Any byte there may be the scratch of any graph that shares the arena.
    if (!arena.has_graphs() || chooser.has_tag(arena.graph_scopes)) {
      chooser.choose_pages(arena.graphs, arena.has_graphs());
    }
  }
}

}  // namespace memlane::detail
