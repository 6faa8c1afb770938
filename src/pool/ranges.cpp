#include "pool/ranges.hpp"

#include "pool/uses.hpp"

namespace memlane::detail {

Block& Ranges::add_region(Region& region) noexcept {
  region.first = &store_.make(region.base, align_up(region.size, kDefaultAlignment), &region);
  return *region.first;
}

void Ranges::remove_region(Region& region) noexcept {
  unlist(*region.first);
  store_.recycle(*region.first);
}

void Ranges::withhold(Block& block, Stamp stamp) {
  if (block.state == BlockState::held) return add_use(*block.uses, stamp);
  auto uses = std::make_unique<std::vector<Stamp>>(1, stamp);
  add_use(*uses, block.stamp);
  unlist(block);
  block.uses = std::move(uses);
  hold(block);
}

void Ranges::release(Block& block, Stamp stamp) noexcept {
  unlist(block);
  block.uses.reset();
  put(block, stamp);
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

Block& Ranges::gap_at(Address address) const noexcept {
  Block* found = nullptr;
  gaps_.for_each(0, [&](Block& gap) {
    if (address - gap.address < gap.size) found = &gap;
  });
  return *found;
}

void Ranges::split_off_idle_ends(Block& block) {
  const Address begin = std::max(block.used_begin, block.address);
  const Address end = std::min(block.used_end, block.end());
  if (begin == block.address && end == block.end()) return;
  store_.reserve(2);
  unlist(block);
  if (begin >= end) {
    put(block, {});
    return;
  }
  Block& used = begin == block.address ? block : store_.split(block, begin);
  if (end != used.end()) put(store_.split(used, end), {});
  if (&used != &block) put(block, {});
  list(used, BlockState::free);
}

void Ranges::add_shelf(const Timeline& timeline) {
  shelves_.resize(std::max(shelves_.size(), timeline.index() + 1));
  shelves_[timeline.index()] = std::make_unique<Shelf>();
}

}  // namespace memlane::detail
