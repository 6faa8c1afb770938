// The blocks of a heap. Free of any driver.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <memory>
#include <vector>

#include "pool/blocks/block_store.hpp"
#include "pool/blocks/free_list.hpp"
#include "pool/pages/region.hpp"
#include "sync/timeline.hpp"

namespace memlane::detail {

/// A free block lies on the free list of the stream whose work is pending on it, or on the idle
/// free list. Blocks of different streams are never joined. A stream's block does take in idle
/// neighbours, and `collect` splits those parts off again when another stream looks for memory.
class BlockMap {
 public:
  /// Lets the calls below make `count` new blocks, and stamp blocks for `timeline`, without
  /// failing.
  [[gnu::always_inline]] void reserve(std::size_t count, const Timeline* timeline) {
    store_.reserve(count);
    if (timeline != nullptr && !can_stamp(timeline)) add_free_list(*timeline);
  }
  [[nodiscard]] bool can_stamp(const Timeline* timeline) const noexcept {
    return timeline == nullptr || free_list_of(*timeline) != nullptr;
  }

  /// Gives the region its one block, which is taken. Needs one block.
  Block& add_region(Region& region) noexcept;
  /// The region has one block, which is not taken.
  void remove_region(Region& region) noexcept;

  /// A block that the stream of `timeline` may use at once, or null. Constant time. Low addresses
  /// come first, which packs long-lived blocks into few pages and makes layouts repeat.
  [[nodiscard, gnu::always_inline]] Block* find(Extent extent, const Timeline& timeline) noexcept {
    Block* block = find(extent.size, timeline);
    return block == nullptr || block->holds(extent) ? block : find(extent.padded(), timeline);
  }

  /// Takes an extent from a free block that holds it. Needs two blocks.
  [[nodiscard, gnu::always_inline]] Block& take(Block& block, Extent extent) noexcept {
    assert(block.state == BlockState::free && block.holds(extent));
    FreeList& free_list = unlist(block);
    return store_.carve(block, extent, [&](Block& rest) {
      rest.state = BlockState::free;
      free_list.insert(rest);
    });
  }

  /// Frees a taken block, and returns the free block that it became part of.
  Block& put(Block& block, Stamp stamp) noexcept {
    assert(block.state == BlockState::taken && !block.uses && can_stamp(stamp.timeline));
    Address used_begin = block.address;
    Address used_end = block.end();
    const auto joins = [&](Block* other) {
      if (other == nullptr || other->state != BlockState::free) return false;
      if (other->stamp.timeline != nullptr) {
        if (other->stamp.timeline != stamp.timeline) return false;
        stamp.tick = std::max(stamp.tick, other->stamp.tick);
        used_begin = std::min(used_begin, std::max(other->used_begin, other->address));
        used_end = std::max(used_end, std::min(other->used_end, other->end()));
      }
      unlist(*other);
      return true;
    };
    Block* whole = &block;
    while (joins(whole->after)) store_.join_next(*whole);
    while (joins(whole->before)) {
      whole = whole->before;
      store_.join_next(*whole);
    }
    whole->stamp = stamp;
    whole->used_begin = used_begin;
    whole->used_end = used_end;
    list(*whole, BlockState::free);
    return *whole;
  }

  /// Frees a taken block that has several `uses`.
  void hold(Block& block) noexcept { list(block, BlockState::held); }
  /// Keeps a free or held block out of use until `stamp` is over too.
  void withhold(Block& block, Stamp stamp);
  /// Makes a held block free, with a stamp that covers its uses.
  void release(Block& block, Stamp stamp) noexcept;
  /// Notes that a taken block of whole slots has lost its pages.
  void put_gap(Block& block) noexcept;

  /// Makes a block start at `at`, and returns it; null at the region's end. The search starts at
  /// `from`, which is not above `at`. A block that is split is a gap or free. Needs one block.
  Block* cut(Block& from, Address at) noexcept;
  /// Takes the blocks from `first` up to a cut at `end` as one.
  Block& fuse(Block& first, Address end) noexcept;
  /// Takes a range of gaps and free blocks as one. `from` is as for `cut`. Needs two blocks.
  Block& take_range(Block& from, Address begin, std::size_t size) noexcept;
  /// The gap that covers `address`.
  [[nodiscard]] Block& gap_at(Address address) const noexcept;
  [[nodiscard]] BlockStore& store() noexcept { return store_; }

  /// Drops the stamps that are over, and gives each block that has none left to `make_idle`, taken.
  /// Passes over the free list of `except`.
  template <typename IsOver, typename MakeIdle>
  void collect(IsOver is_over, MakeIdle make_idle, const Timeline* except);

  /// Visits at least one block of every run of neighbours that are not taken, if the run has
  /// `size` bytes or a gap.
  template <typename Visit>
  void for_each_anchor(std::size_t size, Visit visit) const;

  /// The first checks that a region's blocks tile it, and returns how many are not taken. The
  /// second checks the free lists against the sum of those.
  [[nodiscard]] static std::size_t validate(const Region& region);
  void validate(std::size_t listed) const;

 private:
  [[nodiscard, gnu::always_inline]] Block* find(std::size_t size,
                                                const Timeline& timeline) noexcept {
    FreeList* free_list = free_list_of(timeline);
    Block* own = free_list != nullptr ? free_list->find_low(size, nullptr) : nullptr;
    return idle_.empty() ? own : idle_.find_low(size, own);
  }
  [[nodiscard]] FreeList* free_list_of(const Timeline& timeline) const noexcept {
    return timeline.index() < free_lists_.size() ? free_lists_[timeline.index()].get() : nullptr;
  }
  void add_free_list(const Timeline& timeline);
  void split_off_idle_ends(Block& block);

  [[nodiscard]] FreeList& free_list_for(const Block& block) noexcept {
    if (block.state != BlockState::free) return block.state == BlockState::gap ? gaps_ : held_;
    return block.stamp.timeline != nullptr ? *free_lists_[block.stamp.timeline->index()] : idle_;
  }
  void list(Block& block, BlockState state) noexcept {
    block.state = state;
    free_list_for(block).insert(block);
  }
  FreeList& unlist(Block& block) noexcept {
    FreeList& free_list = free_list_for(block);
    free_list.remove(block);
    block.state = BlockState::taken;
    return free_list;
  }

  BlockStore store_;
  std::vector<std::unique_ptr<FreeList>> free_lists_;  // By timeline.
  FreeList idle_;
  FreeList held_;
  FreeList gaps_;
};

template <typename IsOver, typename MakeIdle>
void BlockMap::collect(IsOver is_over, MakeIdle make_idle, const Timeline* except) {
  held_.for_each(0, [&](Block& block) {
    std::erase_if(*block.uses, is_over);
    if (block.uses->size() > 1) return;
    const Stamp last = block.uses->empty() ? Stamp{} : block.uses->front();
    reserve(0, last.timeline);
    release(block, last);
  });
  for (const auto& free_list : free_lists_) {
    if (!free_list || (except != nullptr && free_list.get() == free_list_of(*except))) continue;
    free_list->for_each(0, [&](Block& block) {
      if (!is_over(block.stamp)) return split_off_idle_ends(block);
      unlist(block);
      make_idle(block);
    });
  }
}

template <typename Visit>
void BlockMap::for_each_anchor(std::size_t size, Visit visit) const {
  gaps_.for_each(0, visit);
  held_.for_each(0, visit);
  idle_.for_each(size, visit);
  // Neighbours on one free list are always joined, so only a mix of free lists makes runs of small
  // blocks.
  const auto in_use = [](const auto& free_list) { return free_list && !free_list->empty(); };
  const bool mixed =
      std::count_if(free_lists_.begin(), free_lists_.end(), in_use) > (idle_.empty() ? 1 : 0);
  for (const auto& free_list : free_lists_) {
    if (free_list) free_list->for_each(mixed ? 0 : size, visit);
  }
}

}  // namespace memlane::detail
