#include "pool/spill.hpp"

#include <memlane/error.hpp>

namespace memlane::detail {

Block* Spill::take(Extent extent, ReuseCheck& reuse) {
  extent.size = align_up(extent.size, kDefaultAlignment);
  Heap& heap = group.choose_large_heap(extent.size, std::nullopt);
  heap.collect(reuse, &reuse.timeline());
  Block* block = heap.take_ready(extent, reuse.timeline());
  try {
    while (block == nullptr) {
      // The system promises memory that it lacks, so it is asked first.
      const std::size_t room = account.available();
      const Plan plan = heap.plan(extent, room, reuse, WaitPolicy::none);
      if (plan.growth > room) return nullptr;
      block = heap.commit(plan, {room, room}, reuse);
    }
  } catch (const OutOfMemory&) {
    return nullptr;
  }
  ++blocks;
  return block;
}

void Spill::trim(const ReuseCheck& reuse) const {
  group.for_each_heap([&](Heap& heap) { heap.release_idle(heap.reserved(), reuse); });
}

}  // namespace memlane::detail
