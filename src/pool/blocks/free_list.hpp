// Free blocks, for requests that prefer low addresses.
#pragma once

#include <cstddef>
#include <utility>

#include "pool/blocks/block.hpp"
#include "pool/blocks/size_index.hpp"

namespace memlane::detail {

/// Real programs have few free blocks at a time, and those are quickest in a list by address: a
/// block that is cut or joined keeps its place. Past a bound they go into a `SizeIndex`, so every
/// call takes constant time.
class FreeList {
 public:
  FreeList() noexcept {
    end_.address = ~Address{0};
    end_.size = SizeIndex::kSizeBound;
    clear_list();
  }
  FreeList(const FreeList&) = delete;
  FreeList& operator=(const FreeList&) = delete;

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

  void insert(Block& block) noexcept {
    if (++count_ > most_listed_) [[unlikely]] {
      return insert_by_size(block);
    }
    Block* next = finger_;
    while (next->address < block.address) next = next->bin_next;
    while (next->bin_previous->address > block.address) next = next->bin_previous;
    block.bin_next = next;
    block.bin_previous = next->bin_previous;
    block.bin_previous->bin_next = &block;
    next->bin_previous = &block;
  }

  void remove(Block& block) noexcept {
    --count_;
    if (!is_list()) [[unlikely]] {
      return by_size_.remove(block);
    }
    finger_ = block.bin_next;
    finger_->bin_previous = block.bin_previous;
    block.bin_previous->bin_next = finger_;
  }

  /// Whichever is lowest of `best` and the blocks of at least `size` bytes. Among many blocks, it
  /// settles for what `SizeIndex::find_low` gives.
  [[nodiscard]] Block* find_low(std::size_t size, Block* best) noexcept {
    if (!is_list()) [[unlikely]] {
      return find_by_size(size, best);
    }
    Block* block = start_.bin_next;
    while (block->size < size) block = block->bin_next;
    return block->address < (best != nullptr ? best->address : end_.address) ? block : best;
  }

  /// Visits every block of at least `size` bytes. `visit` may remove the block that it is given,
  /// and put a part of it back.
  template <typename Visit>
  void for_each(std::size_t size, Visit visit) const {
    if (!is_list()) return by_size_.for_each(size, visit);
    for (Block* next = start_.bin_next; next != &end_;) {
      Block& block = *std::exchange(next, next->bin_next);
      if (block.size >= size) visit(block);
    }
  }

  /// Returns the number of blocks.
  [[nodiscard]] std::size_t validate() const;

 private:
  /// A walk past this many blocks takes about as long as the index does.
  static constexpr std::size_t kMostListed = 64;
  /// Far below that, so that the changes between the two forms are rare.
  static constexpr std::size_t kFewestIndexed = 24;

  [[nodiscard]] bool is_list() const noexcept { return most_listed_ != 0; }
  void clear_list() noexcept;
  void insert_by_size(Block& block) noexcept;
  [[nodiscard]] Block* find_by_size(std::size_t size, Block* best) noexcept;

  std::size_t count_ = 0;
  std::size_t most_listed_ = kMostListed;  // Zero while the blocks are in the index.
  Block* finger_ = nullptr;                // After the last block removed; insertions start here.
  Block start_;
  Block end_;  // Higher and larger than any block, so that walks need no other test.
  SizeIndex by_size_;
};

}  // namespace memlane::detail
