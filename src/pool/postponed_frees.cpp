#include "pool/postponed_frees.hpp"

#include <algorithm>
#include <mutex>
#include <new>
#include <utility>

#include "pool/heap.hpp"
#include "pool/uses.hpp"

namespace memlane::detail {

void PostponedFrees::add(Block& block, Lane* owner, std::initializer_list<Stamp> stamps) noexcept {
  for (const Stamp& stamp : stamps) {
    if (stamp.timeline == nullptr) continue;
    std::uint64_t& tick = lanes_.all()[stamp.timeline->index()].postponed_tick;
    tick = std::max(tick, stamp.tick);
  }
  if (block.uses) {
    for (Stamp& use : *block.uses) {
      if (use.tick == kTickAtFree) use.tick = use.timeline->latest_tick(false);
    }
  }
  block.bin_next = std::exchange((owner != nullptr ? *owner : lanes_.host()).postponed, &block);
  ++count_;
}

void PostponedFrees::retry() noexcept {
  if (empty()) return;
  try {
    for (Lane& lane : lanes_.all()) retry(lane);
    for (Lane& lane : lanes_.all()) lane.postponed_tick = 0;
  } catch (const std::bad_alloc&) {
    // The rest wait for the next search.
  }
}

void PostponedFrees::retry(Lane& lane) {
  while (lane.postponed != nullptr) {
    Block& block = *lane.postponed;
    if (!block.uses) block.uses = std::make_unique<std::vector<Stamp>>();
    add_use(block, block.stamp);
    for (Lane& user : lanes_.all()) {
      if (user.postponed_tick != 0) add_use(block, {&user.timeline, user.postponed_tick});
    }
    lane.postponed = block.bin_next;
    --count_;
    if (block.region != nullptr) {
      block.region->heap->ranges().hold(block);
    } else {
      const std::lock_guard guard(lane.cache.lock());
      lane.cache.hold(block);
    }
  }
}

}  // namespace memlane::detail
