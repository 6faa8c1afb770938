#include "pool/blocks/free_list.hpp"

#include "base/invariant.hpp"

namespace memlane::detail {

std::size_t FreeList::validate() const {
  std::size_t count = 0;
  Address last = 0;
  for_each(0, [&](const Block& block) {
    require_invariant(block.bin_next->bin_previous == &block, "a free list is linked both ways");
    require_invariant(!is_list() || block.address > last, "a short free list is in address order");
    last = block.address;
    ++count;
  });
  require_invariant(count == count_, "a free list knows its length");
  return count;
}

void FreeList::clear_list() noexcept {
  start_.bin_next = finger_ = &end_;
  end_.bin_previous = &start_;
}

void FreeList::insert_by_size(Block& block) noexcept {
  if (is_list()) {
    for_each(0, [&](Block& each) { by_size_.insert(each); });
    clear_list();
    most_listed_ = 0;
  }
  by_size_.insert(block);
}

Block* FreeList::find_by_size(std::size_t size, Block* best) noexcept {
  if (count_ >= kFewestIndexed) return by_size_.find_low(size, best);
  most_listed_ = kMostListed;
  count_ = 0;
  by_size_.for_each(0, [&](Block& each) {
    by_size_.remove(each);
    insert(each);
  });
  return find_low(size, best);
}

}  // namespace memlane::detail
