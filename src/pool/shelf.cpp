#include "pool/shelf.hpp"

namespace memlane::detail {

void Shelf::clear_list() noexcept {
  start_.bin_next = finger_ = &end_;
  end_.bin_previous = &start_;
}

void Shelf::insert_by_size(Block& block) noexcept {
  if (is_list()) {
    for_each(0, [&](Block& each) { by_size_.insert(each); });
    clear_list();
    most_listed_ = 0;
  }
  by_size_.insert(block);
}

Block* Shelf::find_by_size(std::size_t size, Block* best) noexcept {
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
