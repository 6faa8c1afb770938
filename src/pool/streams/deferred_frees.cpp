#include "pool/streams/deferred_frees.hpp"

#include <algorithm>
#include <mutex>
#include <new>
#include <utility>

#include "pool/pages/heap.hpp"

namespace memlane::detail {

void DeferredFrees::add(Block& block, StreamContext* owner,
                        std::initializer_list<Stamp> stamps) noexcept {
  for (const Stamp& stamp : stamps) {
    if (stamp.timeline == nullptr) continue;
    std::uint64_t& tick = contexts_.all()[stamp.timeline->index()].deferred_tick;
    tick = std::max(tick, stamp.tick);
  }
  if (block.uses) {
    for (Stamp& use : *block.uses) {
      if (use.tick == kTickAtFree) use.tick = use.timeline->latest_tick(false);
    }
  }
  block.bin_next = std::exchange((owner != nullptr ? *owner : contexts_.host()).deferred, &block);
  ++count_;
}

void DeferredFrees::retry() noexcept {
  if (empty()) return;
  try {
    for (StreamContext& context : contexts_.all()) retry(context);
    for (StreamContext& context : contexts_.all()) context.deferred_tick = 0;
  } catch (const std::bad_alloc&) {
    // The rest wait for the next search.
  }
}

void DeferredFrees::retry(StreamContext& context) {
  while (context.deferred != nullptr) {
    Block& block = *context.deferred;
    if (!block.uses) block.uses = std::make_unique<PendingWork>();
    block.add_use(block.stamp);
    for (StreamContext& user : contexts_.all()) {
      if (user.deferred_tick != 0) block.add_use({&user.timeline, user.deferred_tick});
    }
    context.deferred = block.bin_next;
    --count_;
    if (block.region != nullptr) {
      block.region->heap->blocks().hold(block);
    } else {
      const std::lock_guard guard(context.cache.lock());
      context.cache.hold(block);
    }
  }
}

}  // namespace memlane::detail
