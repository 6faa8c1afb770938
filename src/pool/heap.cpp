#include "pool/heap.hpp"

namespace memlane::detail {

bool Heap::follow(Block& from, Address begin, Address end, Order& order) {
  for (Block* block = &from; block != nullptr && block->address < end; block = block->after) {
    if (block->end() <= begin) continue;
    order.follow(*block);
    if (block->state != BlockState::held) continue;
    ranges_.reserve(0, &order.timeline());
    ranges_.release(*block, order.take_history());
    return false;
  }
  return true;
}

void Heap::collect(const Order& order, const Timeline* except) {
  collect_if([&](const Stamp& stamp) { return order.is_over(stamp); }, except);
}

}  // namespace memlane::detail
