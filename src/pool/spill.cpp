#include "pool/spill.hpp"

#include <memlane/error.hpp>

namespace memlane::detail {

Block* Spill::take(Extent extent, Order& order) {
  extent.size = align_up(extent.size, kDefaultAlignment);
  Heap& heap = space.choose_large_heap(extent.size, std::nullopt);
  heap.collect(order, &order.timeline());
  Block* block = heap.take_ready(extent, order.timeline());
  try {
    while (block == nullptr) {
      // The system promises memory that it lacks, so it is asked first.
      const std::size_t room = ledger.available();
      const Plan plan = heap.plan(extent, room, order, Patience::none);
      if (plan.growth > room) return nullptr;
      block = heap.commit(plan, {room, room}, order);
    }
  } catch (const OutOfMemory&) {
    return nullptr;
  }
  ++blocks;
  return block;
}

void Spill::trim(const Order& order) const {
  space.for_each_heap([&](Heap& heap) { heap.release_idle(heap.reserved(), order); });
}

}  // namespace memlane::detail
