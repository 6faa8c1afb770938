// The blocks of a heap. Free of any driver.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "pool/block_store.hpp"
#include "pool/region.hpp"
#include "pool/shelf.hpp"
#include "pool/timeline.hpp"

namespace memlane::detail {

/// A free block lies on the shelf of the stream whose work is pending on it, or on the idle shelf.
/// Blocks of different streams are never joined. A stream's block does take in idle neighbours, and
/// `collect` splits those parts off again when another stream looks for memory.
class Ranges {
 public:
  /// Lets the calls below make `count` new blocks, and stamp blocks for `timeline`, without
  /// failing.
  void reserve(std::size_t count, const Timeline* timeline) {
    store_.reserve(count);
    if (timeline != nullptr && !can_stamp(timeline)) add_shelf(*timeline);
  }
  [[nodiscard]] bool can_stamp(const Timeline* timeline) const noexcept {
    return timeline == nullptr || shelf_of(*timeline) != nullptr;
  }

  /// Gives the region its one block, which is taken. Needs one block.
  Block& add_region(Region& region) noexcept;
  /// The region has one block, which is not taken.
  void remove_region(Region& region) noexcept;

  /// A block that the stream of `timeline` may use at once, or null. Constant time. Low addresses
  /// come first, which packs long-lived blocks into few pages and makes layouts repeat.
  [[nodiscard]] Block* find(Extent extent, const Timeline& timeline) noexcept {
    Block* block = find(extent.size, timeline);
    return block == nullptr || block->holds(extent) ? block : find(extent.padded(), timeline);
  }

  /// Takes an extent from a free block that holds it. Needs two blocks.
  [[nodiscard]] Block& take(Block& block, Extent extent) noexcept {
    Shelf& shelf = unlist(block);
    return store_.carve(block, extent, [&](Block& rest) {
      rest.state = BlockState::free;
      shelf.insert(rest);
    });
  }

  /// Frees a taken block, and returns the free block that it became part of.
  Block& put(Block& block, Stamp stamp) noexcept {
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
  /// The gap that covers `address`.
  [[nodiscard]] Block& gap_at(Address address) const noexcept;
  [[nodiscard]] BlockStore& store() noexcept { return store_; }

  /// Drops the stamps that are over, and gives each block that has none left to `make_idle`, taken.
  /// Passes over the shelf of `except`.
  template <typename IsOver, typename MakeIdle>
  void collect(IsOver is_over, MakeIdle make_idle, const Timeline* except);

  /// Visits at least one block of every run of neighbours that are not taken, if the run has
  /// `size` bytes or a gap.
  template <typename Visit>
  void for_each_anchor(std::size_t size, Visit visit) const;

 private:
  [[nodiscard]] Block* find(std::size_t size, const Timeline& timeline) noexcept {
    Shelf* shelf = shelf_of(timeline);
    Block* own = shelf != nullptr ? shelf->find_low(size, nullptr) : nullptr;
    return idle_.empty() ? own : idle_.find_low(size, own);
  }
  [[nodiscard]] Shelf* shelf_of(const Timeline& timeline) const noexcept {
    return timeline.index() < shelves_.size() ? shelves_[timeline.index()].get() : nullptr;
  }
  void add_shelf(const Timeline& timeline);
  void split_off_idle_ends(Block& block);

  [[nodiscard]] Shelf& shelf_for(const Block& block) noexcept {
    if (block.state != BlockState::free) return block.state == BlockState::gap ? gaps_ : held_;
    return block.stamp.timeline != nullptr ? *shelves_[block.stamp.timeline->index()] : idle_;
  }
  void list(Block& block, BlockState state) noexcept {
    block.state = state;
    shelf_for(block).insert(block);
  }
  Shelf& unlist(Block& block) noexcept {
    Shelf& shelf = shelf_for(block);
    shelf.remove(block);
    block.state = BlockState::taken;
    return shelf;
  }

  BlockStore store_;
  std::vector<std::unique_ptr<Shelf>> shelves_;  // By timeline.
  Shelf idle_;
  Shelf held_;
  Shelf gaps_;
};

template <typename IsOver, typename MakeIdle>
void Ranges::collect(IsOver is_over, MakeIdle make_idle, const Timeline* except) {
  held_.for_each(0, [&](Block& block) {
    std::erase_if(*block.uses, is_over);
    if (block.uses->size() > 1) return;
    const Stamp last = block.uses->empty() ? Stamp{} : block.uses->front();
    reserve(0, last.timeline);
    release(block, last);
  });
  for (const auto& shelf : shelves_) {
    if (!shelf || (except != nullptr && shelf.get() == shelf_of(*except))) continue;
    shelf->for_each(0, [&](Block& block) {
      if (!is_over(block.stamp)) return split_off_idle_ends(block);
      unlist(block);
      make_idle(block);
    });
  }
}

template <typename Visit>
void Ranges::for_each_anchor(std::size_t size, Visit visit) const {
  gaps_.for_each(0, visit);
  held_.for_each(0, visit);
  idle_.for_each(size, visit);
  // Neighbours on one shelf are always joined, so only a mix of shelves makes runs of small blocks.
  const auto in_use = [](const auto& shelf) { return shelf && !shelf->empty(); };
  const bool mixed =
      std::count_if(shelves_.begin(), shelves_.end(), in_use) > (idle_.empty() ? 1 : 0);
  for (const auto& shelf : shelves_) {
    if (shelf) shelf->for_each(mixed ? 0 : size, visit);
  }
}

}  // namespace memlane::detail
