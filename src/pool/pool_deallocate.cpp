// Freeing, and the uses that hold a freed block back.
#include <mutex>
#include <utility>

#include <memlane/error.hpp>

#include "device/message.hpp"
#include "pool/pool_core.hpp"
#include "pool/uses.hpp"

namespace memlane::detail {
namespace {

/// Whether `stamp`, the freeing stream's, covers all the work that may use the block.
bool needs_only(const Stamp& stamp, const Block& block, const Caller& caller) noexcept {
  if (block.uses) return false;
  if (caller.before_capture != nullptr) return caller.has_captured(block);
  return block.stamp.timeline == stamp.timeline || is_known_over(block.stamp);
}

/// The work that a capturing stream queued before its capture, if that may use the block.
Stamp work_before_capture(const Block& block, const Caller& caller) noexcept {
  if (caller.before_capture == nullptr || caller.has_captured(block)) return {};
  Timeline& timeline = caller.before_capture->timeline;
  return {&timeline, timeline.open_tick()};
}

/// All the work that must end before a block is used again, when it is freed at `stamp`.
std::unique_ptr<std::vector<Stamp>> pending_uses(const Block& block, const Caller& caller,
                                                 Stamp stamp, bool prompt) {
  auto uses = std::make_unique<std::vector<Stamp>>();
  add_use(*uses, stamp);
  // What was pending when it was handed out: the freeing stream need not be ordered after that.
  add_use(*uses, block.stamp);
  add_use(*uses, work_before_capture(block, caller));
  if (block.uses) {
    for (const Stamp& use : *block.uses) {
      if (use.timeline == &caller.lane->timeline) continue;
      add_use(*uses, {use.timeline,
                      use.tick == kTickAtFree ? use.timeline->latest_tick(prompt) : use.tick});
    }
  }
  std::erase_if(*uses, is_known_over);
  return uses;
}

}  // namespace

[[gnu::always_inline]] inline bool PoolCore::free_in_cache(Lane& owner, Address address,
                                                           Stamp stamp) {
  if (stamp.timeline != nullptr && stamp.timeline != &owner.timeline) return false;
  {
    const std::lock_guard guard(owner.cache.lock());
    Block* block = owner.cache.find(address);
    if (block == nullptr || block->uses) return false;
    live_.remove_small(block->requested);
    owner.cache.free(*block, stamp.tick);
    if (!owner.cache.has_surplus()) return true;
  }
  take_back_surplus(owner);
  return true;
}

[[gnu::always_inline]] inline bool PoolCore::free_unshared(Lane& lane, Address address,
                                                           Stamp stamp) {
  const Guard guard(*this);
  BlockTable::Entry& entry = large_blocks_.find(address);
  Block* block = entry.block;
  if (block == nullptr || block->uses || !stock_.is_alone(lane)) return false;
  if (block->stamp.timeline != stamp.timeline && !is_known_over(block->stamp)) return false;
  Heap& heap = *block->region->heap;
  if (!heap.ranges().can_stamp(stamp.timeline)) return false;
  forget_large(entry);
  heap.free(*block, stamp);
  return true;
}

void PoolCore::deallocate(void* pointer, const Stream& stream) {
  if (Lane* lane = is_ordinary() ? recall(stream) : nullptr) [[likely]] {
    const auto address = reinterpret_cast<Address>(pointer);
    const Stamp stamp = is_cpu_ && backend_.known_idle(stream.native())
                            ? Stamp{}
                            : Stamp{&lane->timeline, lane->timeline.open_tick()};
    if (seems_large(address) ? free_unshared(*lane, address, stamp)
                             : free_in_cache(*lane, address, stamp)) [[likely]] {
      return;
    }
    if (pointer == nullptr) return;
    Caller caller;
    caller.keep(*lane, stream, is_cpu_);
    return free_under_lock(address, caller, stamp);
  }
  is_watched() ? deallocate_watched(pointer, stream, false) : deallocate_plainly(pointer, stream);
}

void PoolCore::deallocate_plainly(void* pointer, const Stream& stream) {
  if (pointer == nullptr || backend_.is_lost()) return;
  const auto address = reinterpret_cast<Address>(pointer);
  Caller caller;
  if (!recall(caller, stream ? stream : default_stream_)) identify_for_free(caller, stream);
  const Stamp stamp = caller.stamp(false);
  if (!seems_large(address) && caller.before_capture == nullptr &&
      free_in_cache(stream ? *caller.lane : lanes_.host(), address, stamp)) {
    return;
  }
  free_under_lock(address, caller, stamp);
}

void PoolCore::deallocate_idle_plainly(void* pointer) {
  if (backend_.is_lost()) return;
  const auto address = reinterpret_cast<Address>(pointer);
  if (free_in_cache(lanes_.host(), address, {})) return;
  free_under_lock(address, Caller(lanes_.host()), {});
}

void PoolCore::take_back_surplus(Lane& owner) noexcept {
  try {
    const Guard guard(*this);
    stock_.note_user(owner);
    stock_.take_back_segments(owner, stock_.begin_search(), stock_.is_shared());
  } catch (const std::bad_alloc&) {
    // The segments can go back another time.
  }
}

void PoolCore::free_under_lock(Address address, const Caller& caller, Stamp stamp) try {
  const Guard guard(*this);
  if (BlockTable::Entry& entry = large_blocks_.find(address); entry.block != nullptr) {
    return free_large(entry, caller, stamp);
  }
  Lane* owner = stock_.lane_at(address);
  if (owner == nullptr) reject("deallocate", address);
  StreamCache& cache = owner->cache;
  const std::lock_guard cache_guard(cache.lock());
  Block* found = cache.find(address);
  if (found == nullptr) reject("deallocate", address);

  Block& block = *found;
  auto uses = stamp.timeline == nullptr && needs_only(stamp, block, caller)
                  ? nullptr
                  : pending_uses(block, caller, stamp, caller.kind == Caller::Kind::exclusive);
  live_.remove_small(block.requested);
  if (uses) {
    std::erase_if(*uses, [&](const Stamp& use) {
      if (use.timeline == &owner->timeline) cache.note_work(use.tick);
      return use.timeline == &owner->timeline;
    });
  }
  block.uses = uses && !uses->empty() ? std::move(uses) : nullptr;
  if (!block.uses) return cache.free(block, 0);
  cache.withdraw(block);
  cache.hold(block);
} catch (const std::bad_alloc&) {
  postpone_free(address, caller, stamp);
}

void PoolCore::postpone_free(Address address, const Caller& caller, Stamp stamp) {
  const bool found = with_block(address, [&](Block& block) {
    Lane* owner = block.region == nullptr ? stock_.lane_at(address) : nullptr;
    if (owner != nullptr) {
      live_.remove_small(block.requested);
      owner->cache.withdraw(block);
    } else {
      forget_large(large_blocks_.find(address));
    }
    stock_.postponed.add(block, owner, {stamp, work_before_capture(block, caller)});
  });
  if (!found) reject("deallocate", address);
}

inline void PoolCore::free_large(BlockTable::Entry& entry, const Caller& caller, Stamp stamp) {
  Block& block = *entry.block;
  Heap& heap = *block.region->heap;
  Ranges& ranges = heap.ranges();
  if (caller.kind == Caller::Kind::kept || caller.kind == Caller::Kind::bare) {
    stock_.note_user(*caller.lane);
    if (stock_.is_shared() && caller.kind == Caller::Kind::kept) stamp = caller.stamp(true);
  }
  std::unique_ptr<std::vector<Stamp>> uses;
  if (!needs_only(stamp, block, caller)) {
    uses = pending_uses(block, caller, stamp, true);
    if (uses->size() <= 1) stamp = uses->empty() ? Stamp{} : uses->front();
  }
  ranges.reserve(0, stamp.timeline);

  forget_large(entry);
  if (uses && uses->size() > 1) {
    block.uses = std::move(uses);
    ranges.hold(block);
  } else {
    block.uses.reset();
    heap.free(block, stamp);
  }
  if (settings_.pass_through && caller.kind != Caller::Kind::captured) {
    try {
      stock_.trim(0, stock_.begin_search(caller));
    } catch (const std::bad_alloc&) {
      // The block is freed, and its chunk goes with a later one.
    }
  }
}

void PoolCore::record_use(const void* pointer, const Stream& stream) {
  backend_.require_usable("record_use");
  if (pointer == nullptr) return;
  const Stream& user = stream ? stream : default_stream_;
  Backend& backend = backend_of(user);
  backend.require_usable("record_use");
  Caller caller;
  identify(backend, caller, user, "record_use", Purpose::release);
  const auto address = reinterpret_cast<Address>(pointer);
  if (is_watched() && record_use_watched(address, backend, user)) return;
  // Only a barrier on its own device could end the work of a stream that must not be touched.
  const bool is_foreign = &backend != &backend_ && caller.kind == Caller::Kind::exclusive;
  if (is_foreign) backend.drain();
  Stamp stamp;
  if (caller.kind == Caller::Kind::kept) {
    stamp = {&caller.lane->timeline, kTickAtFree};
  } else if (!is_foreign) {
    stamp = caller.stamp(true);
  }
  const bool found = with_block(address, [&](Block& block) {
    add_use(block, work_before_capture(block, caller));
    if (caller.kind != Caller::Kind::kept) forget_open_use(block, stamp.timeline);
    add_use(block, stamp);
  });
  if (!found) reject("record_use", address);
}

bool PoolCore::owns(const void* pointer) {
  backend_.require_usable("owns");
  return with_origin(pointer, [](Origin& /*origin*/) {});
}

void PoolCore::reject(const char* operation, Address address) const {
  throw InvalidPointer(std::string(operation) + ": " +
                       describe_pointer(reinterpret_cast<const void*>(address)) +
                       " is not the start of a live block of this pool on " + describe() +
                       ": it was already freed, points inside a block, or comes from elsewhere");
}

}  // namespace memlane::detail
