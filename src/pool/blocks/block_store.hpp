#pragma once

#include <cassert>
#include <cstddef>
#include <deque>

#include "pool/blocks/block.hpp"

namespace memlane::detail {

/// Owns block descriptors, and splits and joins them. Only `reserve` allocates, so a change that
/// has reserved what it needs cannot fail half way.
class BlockStore {
 public:
  void reserve(std::size_t count) {
    if (spare_count_ < count) [[unlikely]] {
      add_spares(count);
    }
  }

  [[nodiscard]] Block& make(Address address, std::size_t size, Region* region) noexcept {
    assert(spare_count_ != 0);
    Block& block = *spare_;
    spare_ = block.bin_next;
    --spare_count_;
    block.address = address;
    block.size = size;
    block.before = block.after = nullptr;
    block.state = BlockState::taken;
    block.stamp = {};
    block.region = region;
    return block;
  }

  /// The block is in no index and has no `uses`.
  void recycle(Block& block) noexcept {
    block.bin_next = spare_;
    spare_ = &block;
    ++spare_count_;
  }

  /// Ends `block` at `at`, and returns the rest, which has the same stamp and is in no index.
  [[nodiscard]] Block& split(Block& block, Address at) noexcept {
    assert(block.address < at && at < block.end());
    Block& rest = make(at, block.end() - at, block.region);
    rest.stamp = block.stamp;
    rest.used_begin = block.used_begin;
    rest.used_end = block.used_end;
    rest.before = &block;
    rest.after = block.after;
    if (rest.after != nullptr) rest.after->before = &rest;
    block.after = &rest;
    block.size = at - block.address;
    return rest;
  }

  /// Makes `block` cover the next one too, which is in no index.
  void join_next(Block& block) noexcept {
    Block& next = *block.after;
    block.size += next.size;
    block.after = next.after;
    if (block.after != nullptr) block.after->before = &block;
    recycle(next);
  }

  /// Cuts an extent from the front of a block that holds it and is in no index, and passes what is
  /// left on each side to `leftover`. Needs two reserved descriptors.
  template <typename Leftover>
  [[nodiscard]] Block& carve(Block& block, Extent extent, Leftover leftover) noexcept {
    const Address start = align_up(block.address, extent.alignment);
    Block& cut = start == block.address ? block : split(block, start);
    if (cut.size != extent.size) leftover(split(cut, start + extent.size));
    if (&cut != &block) leftover(block);
    return cut;
  }

 private:
  [[gnu::noinline]] void add_spares(std::size_t count) {
    while (spare_count_ < count) recycle(blocks_.emplace_back());
  }

  std::deque<Block> blocks_;
  Block* spare_ = nullptr;
  std::size_t spare_count_ = 0;
};

}  // namespace memlane::detail
