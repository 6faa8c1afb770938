#include "pool/ranges.hpp"

namespace memlane::detail {

Block& Ranges::add_region(Region& region) noexcept {
  region.first = &store_.make(region.base, align_up(region.size, kDefaultAlignment), &region);
  return *region.first;
}

void Ranges::remove_region(Region& region) noexcept {
  unlist(*region.first);
  store_.recycle(*region.first);
}

void Ranges::release(Block& block, Stamp stamp) noexcept {
  unlist(block);
  block.uses.reset();
  put(block, stamp, false);
}

void Ranges::put_gap(Block& block) noexcept {
  Block* whole = &block;
  if (block.after != nullptr && block.after->state == BlockState::gap) {
    unlist(*block.after);
    store_.join_next(block);
  }
  if (block.before != nullptr && block.before->state == BlockState::gap) {
    whole = block.before;
    unlist(*whole);
    store_.join_next(*whole);
  }
  whole->stamp = {};
  list(*whole, BlockState::gap);
}

Block* Ranges::cut(Block& from, Address at) noexcept {
  Block* block = &from;
  while (block != nullptr && block->end() <= at) block = block->after;
  if (block == nullptr || block->address == at) return block;
  const BlockState state = block->state;
  unlist(*block);
  Block& rest = store_.split(*block, at);
  list(*block, state);
  list(rest, state);
  return &rest;
}

Block& Ranges::fuse(Block& first, Address end) noexcept {
  unlist(first);
  while (first.end() < end) {
    unlist(*first.after);
    store_.join_next(first);
  }
  return first;
}

void Ranges::add_shelf(const Timeline& timeline) {
  shelves_.resize(std::max(shelves_.size(), timeline.index() + 1));
  shelves_[timeline.index()] = std::make_unique<SizeIndex>();
}

}  // namespace memlane::detail
