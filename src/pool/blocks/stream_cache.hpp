// One stream's small blocks.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/spin_lock.hpp"
#include "pool/blocks/block_store.hpp"
#include "pool/blocks/block_table.hpp"
#include "pool/blocks/free_list.hpp"
#include "pool/blocks/size_index.hpp"

namespace memlane::detail {

/// Carves small blocks from segments, which are blocks of a heap. All free memory here is ordered
/// on the one stream, so blocks carry no stamps, and threads on other streams never come here.
/// Programs repeat their sizes, so a freed block is kept whole for a while before it is joined.
/// Every call needs `lock()`, which is taken after the pool's.
class StreamCache {
 public:
  /// Extents from this size on go to the heaps.
  static constexpr std::size_t kSizeBound = kMiB;

  [[nodiscard]] SpinLock& lock() noexcept { return lock_; }

  /// Null if no free block is an obvious fit.
  [[nodiscard, gnu::always_inline]] Block* allocate(Extent extent, std::size_t requested) {
    Block*& recent = recent_[place_of(extent.size)];
    if (recent == nullptr || recent->size != extent.size ||
        (recent->address & (extent.alignment - 1)) != 0) {
      return carve(extent, requested);
    }
    Block& block = *std::exchange(recent, recent->bin_next);
    --recent_count_;
    block.state = BlockState::taken;
    return &count_live(block, requested);
  }

  /// Null only if no free block holds the extent. Call `collect` first.
  [[nodiscard]] Block* search(Extent extent) const;

  /// `block` is free and holds the extent.
  [[nodiscard]] Block& allocate_from(Block& block, Extent extent, std::size_t requested);

  /// The live block that starts at `address`, or null.
  [[nodiscard, gnu::always_inline]] Block* find(Address address) noexcept {
    Block* block = known_.find(address).block;
    return block != nullptr && block->state == BlockState::taken ? block : nullptr;
  }

  template <typename Visit>
  void for_each_live(Visit visit) const {
    known_.for_each([&](const Block& block) {
      if (block.state == BlockState::taken) visit(block);
    });
  }

  template <typename Visit>
  void for_each_held(Visit visit) const {
    for (const Block* block = held_; block != nullptr; block = block->bin_next) visit(*block);
  }

  /// Frees a live block with no `uses`, after this stream's work up to `tick`.
  [[gnu::always_inline]] void free(Block& block, std::uint64_t tick) noexcept {
    live_bytes_ -= block.requested;
    note_work(tick);
    if (recent_count_ == kMostRecent) dissolve_all();
    const std::size_t place = place_of(block.size);
    Block*& recent = recent_[place];
    if (recent != nullptr && recent->size != block.size) dissolve(recent);
    touched_[place / kWordBits] |= std::uint64_t{1} << (place % kWordBits);
    block.state = BlockState::recent;
    block.bin_next = std::exchange(recent, &block);
    ++recent_count_;
  }

  /// Ends a block's life, and leaves it taken until `hold`.
  void withdraw(Block& block) noexcept;
  /// Frees a withdrawn block once the work in its `uses` is out of the way.
  void hold(Block& block) noexcept;
  /// Keeps a free or held block out of use until `stamp` is over too.
  void withhold(Block& block, Stamp stamp);

  /// Drops the uses of held blocks that `is_cleared`, and frees the blocks that have none left.
  /// Afterwards all free memory is joined.
  template <typename IsCleared>
  void collect(IsCleared is_cleared) {
    dissolve_all();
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
  [[nodiscard]] std::size_t live_blocks() const noexcept { return known_.size() - recent_count_; }
  [[nodiscard]] std::uint64_t allocations() const noexcept { return allocations_; }
  [[nodiscard]] std::size_t segment_bytes() const noexcept { return segment_bytes_; }
  void validate() const;

 private:
  /// Below this a stream that allocates and frees in a loop never takes the pool's lock.
  static constexpr std::size_t kMostEmptyBytes = 16 * kMiB;

  static constexpr unsigned kRecentBits = 8;
  static constexpr std::size_t kRecentSizes = std::size_t{1} << kRecentBits;
  static constexpr std::size_t kWordBits = 64;
  /// Each can keep a segment from going back.
  static constexpr std::size_t kMostRecent = 256;

  [[nodiscard]] static std::size_t place_of(std::size_t size) noexcept {
    return scatter(size) >> (64 - kRecentBits);
  }

  Block& count_live(Block& block, std::size_t requested) noexcept {
    block.requested = requested;
    live_bytes_ += requested;
    ++allocations_;
    return block;
  }

  [[nodiscard]] Block* carve(Extent extent, std::size_t requested);
  /// Joins a list of recent blocks to their neighbours, and empties it.
  void dissolve(Block*& recent) noexcept;
  void dissolve_all() noexcept;
  void merge(Block& block) noexcept;
  void list(Block& block) noexcept;
  void unlist(Block& block) noexcept;

  SpinLock lock_;
  std::uint64_t tick_ = 0;
  std::size_t live_bytes_ = 0;
  std::uint64_t allocations_ = 0;
  std::size_t segment_bytes_ = 0;
  std::size_t empty_bytes_ = 0;
  Block* held_ = nullptr;  // Linked by `bin_next`.
  std::size_t recent_count_ = 0;
  std::array<Block*, kRecentSizes> recent_{};  // Each a list of one size, linked by `bin_next`.
  std::array<std::uint64_t, kRecentSizes / kWordBits> touched_{};  // Lists that may hold a block.
  BlockTable known_;  // The live and the recent blocks.
  BlockStore store_;
  FreeList free_;    // In segments that are in use, which are filled first.
  SizeIndex empty_;  // Whole segments.
};

}  // namespace memlane::detail
