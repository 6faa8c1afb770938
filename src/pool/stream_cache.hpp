// One stream's small blocks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "device/spin_lock.hpp"
#include "pool/block_store.hpp"
#include "pool/block_table.hpp"
#include "pool/size_index.hpp"

namespace memlane::detail {

/// Carves small blocks from segments, which are blocks of a heap. All free memory here is ordered
/// on the one stream, so blocks carry no stamps, and threads on other streams never come here.
/// Every call needs `lock()`, which is taken after the pool's.
class StreamCache {
 public:
  /// Extents from this size on go to the heaps.
  static constexpr std::size_t kSizeBound = kMiB;

  [[nodiscard]] SpinLock& lock() noexcept { return lock_; }

  /// Null if no free block is an obvious fit.
  [[nodiscard]] Block* allocate(Extent extent, std::size_t requested) {
    Block* block = free_.find(extent.padded());
    if (block == nullptr) block = empty_.find(extent.padded());
    return block != nullptr ? &allocate_from(*block, extent, requested) : nullptr;
  }

  /// Null only if no free block holds the extent.
  [[nodiscard]] Block* search(Extent extent) const;

  /// `block` is free and holds the extent.
  [[nodiscard]] Block& allocate_from(Block& block, Extent extent, std::size_t requested) {
    store_.reserve(2);
    live_.reserve_one();
    unlist(block);
    Block& cut = store_.carve(block, extent, [&](Block& rest) { list(rest); });
    cut.requested = requested;
    live_.insert(cut);
    live_bytes_ += requested;
    ++allocations_;
    return cut;
  }

  [[nodiscard]] BlockTable::Entry& find(Address address) noexcept { return live_.find(address); }

  /// Frees a live block with no `uses`, after this stream's work up to `tick`.
  void free(BlockTable::Entry& entry, std::uint64_t tick) noexcept {
    Block& block = forget(entry);
    note_work(tick);
    merge(block);
  }

  /// Frees a live block once the work in its `uses` is out of the way.
  void hold(BlockTable::Entry& entry) noexcept;

  /// Drops the uses of held blocks that `is_cleared`, and frees the blocks that have none left.
  template <typename IsCleared>
  void collect(IsCleared is_cleared) {
    for (Block** link = &held_; *link != nullptr;) {
      Block& block = **link;
      std::erase_if(*block.uses, is_cleared);
      if (!block.uses->empty()) {
        link = &block.bin_next;
        continue;
      }
      *link = block.bin_next;
      block.uses.reset();
      merge(block);
    }
  }

  /// The size of segment to add for an extent: segments grow with the cache, and hold a whole
  /// number of such extents.
  [[nodiscard]] std::size_t segment_size_for(Extent extent) const noexcept;
  /// Call before `add_segment`, which then cannot fail, nor can `allocate_from` after it.
  void prepare_for_segment();
  /// Returns the segment's one free block. This stream's work up to `tick` may still use it.
  Block& add_segment(Address address, std::size_t size, std::uint64_t tick) noexcept;

  /// Whether more is held in unused segments than a stream should keep to itself.
  [[nodiscard]] bool has_surplus() const noexcept { return empty_bytes_ > kMostEmptyBytes; }
  [[nodiscard]] bool has_empty_segment() const noexcept { return empty_bytes_ != 0; }
  /// Gives up an unused segment, and returns its address.
  [[nodiscard]] Address remove_empty_segment() noexcept;

  /// The last work on this stream that may use the free memory here.
  [[nodiscard]] std::uint64_t tick() const noexcept { return tick_; }
  void note_work(std::uint64_t tick) noexcept { tick_ = std::max(tick_, tick); }

  [[nodiscard]] std::size_t live_bytes() const noexcept { return live_bytes_; }
  [[nodiscard]] std::size_t live_blocks() const noexcept { return live_.size(); }
  [[nodiscard]] std::uint64_t allocations() const noexcept { return allocations_; }

 private:
  /// Below this a stream that allocates and frees in a loop never takes the pool's lock.
  static constexpr std::size_t kMostEmptyBytes = 16 * kMiB;

  void list(Block& block) noexcept {
    block.state = BlockState::free;
    if (!block.is_alone()) return free_.insert(block);
    empty_.insert(block);
    empty_bytes_ += block.size;
  }

  void unlist(Block& block) noexcept {
    block.state = BlockState::taken;
    if (!block.is_alone()) return free_.remove(block);
    empty_.remove(block);
    empty_bytes_ -= block.size;
  }

  Block& forget(BlockTable::Entry& entry) noexcept {
    Block& block = *entry.block;
    live_.erase(entry);
    live_bytes_ -= block.requested;
    return block;
  }

  void merge(Block& block) noexcept {
    if (block.after != nullptr && block.after->state == BlockState::free) {
      free_.remove(*block.after);
      store_.join_next(block);
    }
    Block* before = block.before;
    if (before == nullptr || before->state != BlockState::free) return list(block);
    free_.remove(*before);
    store_.join_next(*before);
    list(*before);
  }

  SpinLock lock_;
  std::uint64_t tick_ = 0;
  std::size_t live_bytes_ = 0;
  std::uint64_t allocations_ = 0;
  std::size_t segment_bytes_ = 0;
  std::size_t empty_bytes_ = 0;
  Block* held_ = nullptr;  // Linked by `bin_next`.
  BlockTable live_;
  BlockStore store_;
  SizeIndex free_;   // In segments that are in use, which are filled first.
  SizeIndex empty_;  // Whole segments.
};

}  // namespace memlane::detail
