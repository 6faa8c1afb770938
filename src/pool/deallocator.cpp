#include "pool/deallocator.hpp"

#include <mutex>
#include <utility>

#include "pool/streams/block_uses.hpp"

namespace memlane::detail {
namespace {

using CallKind = CallContext::Kind;

/// Whether `stamp`, the freeing stream's, covers all the work that may use the block.
bool needs_only(const Stamp& stamp, const Block& block, const CallContext& call) noexcept {
  if (block.uses) return false;
  if (call.before_capture != nullptr) return call.has_captured(block);
  return block.stamp.timeline == stamp.timeline || is_known_over(block.stamp);
}

/// The work that a capturing stream queued before its capture, if that may use the block.
Stamp work_before_capture(const Block& block, const CallContext& call) noexcept {
  return call.has_captured(block) ? Stamp{} : call.work_before_capture();
}

/// All the work that must end before a block is used again, when it is freed at `stamp`.
std::unique_ptr<PendingWork> pending_uses(const Block& block, const CallContext& call, Stamp stamp,
                                          bool prompt) {
  auto uses = std::make_unique<PendingWork>(block.uses ? *block.uses : PendingWork());
  end_uses(*uses, call, prompt);
  add_use(*uses, stamp);
  // What was pending when it was handed out: the freeing stream need not be ordered after that.
  add_use(*uses, block.stamp);
  add_use(*uses, work_before_capture(block, call));
  std::erase_if(*uses, is_known_over);
  return uses;
}

/// Frees a large block if `stamp` covers all its work, and that needs no host memory.
[[gnu::always_inline]] inline bool try_free_large(PoolState& pool, BlockTable::Entry& entry,
                                                  Stamp stamp) noexcept {
  Block& block = *entry.block;
  if (block.uses) return false;
  if (block.stamp.timeline != stamp.timeline && !is_known_over(block.stamp)) return false;
  Heap& heap = *block.region->heap;
  if (!heap.blocks().can_stamp(stamp.timeline)) return false;
  pool.remove_large(entry);
  heap.free(block, stamp);
  return true;
}

}  // namespace

[[gnu::always_inline]] inline bool Deallocator::free_in_cache(StreamContext& holder,
                                                              Address address, Stamp stamp) {
  if (stamp.timeline != nullptr && stamp.timeline != &holder.timeline) return false;
  {
    const std::lock_guard cache_lock(holder.cache.lock());
    Block* block = holder.cache.find(address);
    if (block == nullptr || block->uses) return false;
    pool_.live.remove_small(block->requested);
    holder.cache.free(*block, stamp.tick);
    if (!holder.cache.has_surplus()) return true;
  }
  take_back_surplus(holder);
  return true;
}

[[gnu::always_inline]] inline bool Deallocator::free_unshared(StreamContext& context,
                                                              Address address, Stamp stamp) {
  const PoolLock lock(pool_);
  BlockTable::Entry& entry = pool_.large_blocks.find(address);
  return entry.block != nullptr && pool_.heaps.is_alone(context) &&
         try_free_large(pool_, entry, stamp);
}

void Deallocator::deallocate(void* pointer, const Stream& stream) {
  const auto address = reinterpret_cast<Address>(pointer);
  if (pointer == nullptr || pool_.backend.is_lost()) return;
  StreamContext* context = pool_.settings.pass_through ? nullptr : streams_.recall(stream);
  if (context == nullptr) [[unlikely]] {
    return deallocate_slowly(address, stream);
  }
  const Stamp stamp = pool_.is_cpu && pool_.backend.known_idle(stream.native())
                          ? Stamp{}
                          : context->timeline.open_stamp();
  if (pool_.large_hint.covers(address) ? free_unshared(*context, address, stamp)
                                       : free_in_cache(*context, address, stamp)) [[likely]] {
    return;
  }
  CallContext call;
  call.set_owned(*context, stream, pool_.is_cpu);
  free_under_lock(address, call, stamp);
}

void Deallocator::deallocate_slowly(Address address, const Stream& stream) {
  CallContext call;
  streams_.for_free(call, stream);
  const Stamp stamp = call.stamp(false);
  if (!pool_.large_hint.covers(address) && call.before_capture == nullptr &&
      free_in_cache(stream ? *call.context : pool_.contexts.host(), address, stamp)) {
    return;
  }
  free_under_lock(address, call, stamp);
}

void Deallocator::deallocate_idle(void* pointer) {
  if (pointer == nullptr || pool_.backend.is_lost()) return;
  const auto address = reinterpret_cast<Address>(pointer);
  if (free_in_cache(pool_.contexts.host(), address, {})) return;
  free_under_lock(address, CallContext(pool_.contexts.host()), {});
}

void Deallocator::deallocate_exclusive(void* pointer, StreamContext& owner) {
  CallContext call;
  call.set_owned(owner, owner.exclusive_stream, false);
  free_under_lock(reinterpret_cast<Address>(pointer), call, call.stamp(false));
}

[[gnu::always_inline]] inline OwnedBlock Deallocator::free_exclusive_small(StreamContext& owner,
                                                                           Address address) {
  std::unique_lock cache_lock(owner.cache.lock());
  Block* block = owner.cache.find(address);
  if (block == nullptr || block->uses || block->origin.owner != &owner) return {};
  const OwnedBlock freed{&owner, block->requested};
  pool_.live.remove_small(block->requested);
  owner.cache.free(*block, owner.timeline.open_tick());
  const bool has_surplus = owner.cache.has_surplus();
  cache_lock.unlock();
  if (has_surplus) take_back_surplus(owner);
  return freed;
}

[[gnu::always_inline]] inline OwnedBlock Deallocator::free_exclusive_large(
    const Framework* framework, Address address) {
  const PoolLock lock(pool_);
  BlockTable::Entry& entry = pool_.large_blocks.find(address);
  if (entry.block == nullptr) return {};
  const OwnedBlock freed{entry.block->origin.owner, entry.block->requested};
  const bool is_freed = freed.owner != nullptr && freed.owner->framework == framework &&
                        try_free_large(pool_, entry, freed.owner->timeline.open_stamp());
  return is_freed ? freed : OwnedBlock{};
}

OwnedBlock Deallocator::try_deallocate_exclusive(void* pointer, StreamContext& likely) {
  const auto address = reinterpret_cast<Address>(pointer);
  if (!pool_.large_hint.covers(address)) {
    const OwnedBlock freed = free_exclusive_small(likely, address);
    if (freed.owner != nullptr) return freed;
  }
  return free_exclusive_large(likely.framework, address);
}

void Deallocator::take_back_surplus(StreamContext& holder) noexcept {
  try {
    const PoolLock lock(pool_);
    HeapSet& heaps = pool_.heaps;
    heaps.note_user(holder);
    heaps.segments.take_back(holder, heaps.begin_search(), heaps.is_shared());
  } catch (const std::bad_alloc&) {
    // The segments can go back another time.
  }
}

void Deallocator::free_under_lock(Address address, const CallContext& call, Stamp stamp) try {
  const PoolLock lock(pool_);
  BlockTable::Entry& entry = pool_.large_blocks.find(address);
  entry.block != nullptr ? free_large(entry, call, stamp) : free_small(address, call, stamp);
} catch (const std::bad_alloc&) {
  defer_free(address, call, stamp);
}

void Deallocator::free_small(Address address, const CallContext& call, Stamp stamp) {
  StreamContext* holder = pool_.heaps.segments.context_at(address);
  if (holder == nullptr) pool_.reject_pointer("deallocate", address);
  StreamCache& cache = holder->cache;
  const std::lock_guard cache_lock(cache.lock());
  Block* found = cache.find(address);
  if (found == nullptr) pool_.reject_pointer("deallocate", address);

  Block& block = *found;
  auto uses = stamp.timeline == nullptr && needs_only(stamp, block, call)
                  ? nullptr
                  : pending_uses(block, call, stamp, call.takes_no_fence());
  pool_.live.remove_small(block.requested);
  if (uses) {
    std::erase_if(*uses, [&](const Stamp& use) {
      if (use.timeline == &holder->timeline) cache.note_work(use.tick);
      return use.timeline == &holder->timeline;
    });
  }
  block.uses = uses && !uses->empty() ? std::move(uses) : nullptr;
  if (!block.uses) return cache.free(block, 0);
  cache.withdraw(block);
  cache.hold(block);
}

inline void Deallocator::free_large(BlockTable::Entry& entry, const CallContext& call,
                                    Stamp stamp) {
  HeapSet& heaps = pool_.heaps;
  Block& block = *entry.block;
  Heap& heap = *block.region->heap;
  if (call.kind == CallKind::owned || call.kind == CallKind::bare) {
    heaps.note_user(*call.context);
    if (heaps.is_shared() && call.kind == CallKind::owned) stamp = call.stamp(true);
  }
  std::unique_ptr<PendingWork> uses;
  if (!needs_only(stamp, block, call)) {
    // An evicted block always has `uses`, so that it comes this way.
    if (block.uses && heaps.spill &&
        heaps.spill->keep_freed(block, {stamp, work_before_capture(block, call)})) {
      return pool_.remove_large(entry);
    }
    uses = pending_uses(block, call, stamp, true);
    if (uses->size() <= 1) stamp = uses->empty() ? Stamp{} : uses->front();
  }
  heap.blocks().reserve(0, stamp.timeline);

  pool_.remove_large(entry);
  if (uses && uses->size() > 1) {
    block.uses = std::move(uses);
    heap.blocks().hold(block);
  } else {
    block.uses.reset();
    heap.free(block, stamp);
  }
  if (pool_.settings.pass_through && call.kind != CallKind::captured) {
    try {
      heaps.trim(0, heaps.begin_search(call));
    } catch (const std::bad_alloc&) {
      // The block is freed, and its chunk goes with a later one.
    }
  }
}

void Deallocator::defer_free(Address address, const CallContext& call, Stamp stamp) {
  const bool found = pool_.with_block(address, [&](Block& block) {
    StreamContext* holder =
        block.region == nullptr ? pool_.heaps.segments.context_at(address) : nullptr;
    if (holder != nullptr) {
      pool_.live.remove_small(block.requested);
      holder->cache.withdraw(block);
    } else {
      pool_.remove_large(pool_.large_blocks.find(address));
    }
    pool_.heaps.deferred.add(block, holder, {stamp, work_before_capture(block, call)});
  });
  if (!found) pool_.reject_pointer("deallocate", address);
}

void Deallocator::record_use(const void* pointer, const Stream& stream, Joining joining) {
  CallContext call;
  const Stamp stamp = streams_.for_use(call, stream, joining);
  const auto address = reinterpret_cast<Address>(pointer);
  const bool found = pool_.with_block(address, [&](Block& block) {
    block.add_use(work_before_capture(block, call));
    block.uses ? note_use(*block.uses, call, stamp) : block.add_use(stamp);
  });
  if (!found) pool_.reject_pointer("record_use", address);
}

}  // namespace memlane::detail
