// The blocks of frameworks, which name no stream at a free, and the memory that they get elsewhere.
#include <mutex>

#include "origin/site.hpp"
#include "pool/pool_core.hpp"
#include "pool/uses.hpp"

namespace memlane::detail {

const Owner& PoolCore::owner_for(const void* framework, NativeStream handle) {
  const Guard guard(*this, "allocate");
  const std::uint64_t key = Lanes::handle_key(handle);
  if (const auto known = owners_.find({key, framework}); known != owners_.end()) {
    return known->second;
  }
  // Frameworks share the memory of a stream that they both use.
  const auto other = owners_.lower_bound({key, nullptr});
  Owner owner;
  if (other != owners_.end() && other->first.first == key) {
    owner = other->second;
  } else {
    const auto state = std::make_shared<StreamState>(backend_, StreamState::Exclusive{});
    owner.stream = Access::stream(backend_, handle, state);
    owner.lane = &lanes_.open_kept(backend_, handle, *state, {});
  }
  owner.framework = framework;
  return owners_.emplace(std::pair(key, framework), std::move(owner)).first->second;
}

void PoolCore::hold_for_graph(const Owner& owner, const std::shared_ptr<const void>& graph) {
  const Guard guard(*this, "capture");
  owner.lane->hold_for(graph);
}

void PoolCore::hold_until_barrier(const void* pointer) {
  const auto address = reinterpret_cast<Address>(pointer);
  Timeline& unfenced = lanes_.unfenced().timeline;
  if (backend_.is_lost()) return;
  if (sentry_) return backend_.drain();  // It follows work by events alone.
  const auto hold = [&](Block& block) { add_use(block, {&unfenced, unfenced.open_tick()}); };
  if (!with_block(address, hold)) reject("deallocate", address);
}

OwnedBlock PoolCore::find_owned(const void* pointer, const void* framework) {
  if (backend_.is_lost()) return {};
  const auto address = reinterpret_cast<Address>(pointer);
  OwnedBlock found;
  const auto note = [&](const Origin& origin, std::size_t requested) {
    if (origin.owner != nullptr && origin.owner->framework == framework) {
      found = {origin.owner, requested};
    }
  };
  if (!sentry_ || !sentry_->with_block(address, note)) {
    with_block(address, [&](const Block& block) { note(block.origin, block.requested); });
  }
  return found;
}

OwnedBlock PoolCore::deallocate_owned(void* pointer, const Owner& current) {
  const auto address = reinterpret_cast<Address>(pointer);
  if (is_ordinary()) [[likely]] {
    const OwnedBlock freed = seems_large(address) ? free_owned_large(address, current.framework)
                                                  : free_owned_small(address, current);
    if (freed.owner != nullptr) [[likely]] {
      return freed;
    }
  }
  const OwnedBlock block = find_owned(pointer, current.framework);
  if (block.owner == nullptr) return block;
  if (sentry_ || settings_.pass_through) {
    // The memory is about to be poisoned or released, so all that may use it ends first.
    backend_.drain();
    deallocate_idle(pointer);
    return block;
  }
  const Stream& stream = block.owner->stream;
  if (is_watched()) note_free(address, stream);
  Caller caller;
  caller.keep(*block.owner->lane, stream, false);
  free_under_lock(address, caller, caller.stamp(false));
  return block;
}

OwnedBlock PoolCore::deallocate_owned_in_capture(void* pointer, const Owner& capturing) {
  const OwnedBlock block = find_owned(pointer, capturing.framework);
  if (block.owner == nullptr) return block;
  if (Timeline& own = block.owner->lane->timeline; block.owner != &capturing) {
    with_block(reinterpret_cast<Address>(pointer), [&](Block& live) {
      add_use(live, {&own, own.open_tick()});
    });
  }
  if (sentry_ || settings_.pass_through) backend_.drain();
  deallocate(pointer, capturing.stream);
  return block;
}

OwnedBlock PoolCore::free_owned_small(Address address, const Owner& current) {
  Lane& lane = *current.lane;
  OwnedBlock freed;
  {
    const std::lock_guard guard(lane.cache.lock());
    Block* block = lane.cache.find(address);
    if (block == nullptr || block->uses || block->origin.owner != &current) return {};
    freed = {&current, block->requested};
    live_.remove_small(block->requested);
    lane.cache.free(*block, lane.timeline.open_tick());
    if (!lane.cache.has_surplus()) return freed;
  }
  take_back_surplus(lane);
  return freed;
}

OwnedBlock PoolCore::free_owned_large(Address address, const void* framework) {
  const Guard guard(*this);
  BlockTable::Entry& entry = large_blocks_.find(address);
  Block* block = entry.block;
  const Owner* owner = block != nullptr ? block->origin.owner : nullptr;
  if (owner == nullptr || owner->framework != framework || block->uses) return {};
  Timeline& timeline = owner->lane->timeline;
  if (block->stamp.timeline != &timeline && !is_known_over(block->stamp)) return {};
  Heap& heap = *block->region->heap;
  if (!heap.ranges().can_stamp(&timeline)) return {};
  const OwnedBlock freed{owner, block->requested};
  forget_large(entry);
  heap.free(*block, {&timeline, timeline.open_tick()});
  return freed;
}

void PoolCore::add_outside(Interval range) {
  Origin origin = current_origin();
  if (is_watching(Watcher::call_sites)) origin.site = find_site();
  add_outside(range, origin);
}

void PoolCore::add_outside(Interval range, const Origin& origin) {
  const std::size_t bytes = range.end - range.begin;
  {
    const Guard guard(*this, "allocate");
    outside_.emplace(range.begin, OutsideBlock{bytes, origin});
    live_.add_large(bytes);
    stock_.ledger.add_reserved(bytes);
  }
  note_size(range.begin, bytes, origin, true);
}

std::size_t PoolCore::remove_outside(Interval range) {
  for (std::size_t removed = 0; !backend_.is_lost();) {
    Interval whole;
    Origin origin;
    {
      const Guard guard(*this);
      auto found = outside_.lower_bound(range.end);
      if (found == outside_.begin()) return removed;
      --found;
      whole = {found->first, found->first + found->second.bytes};
      if (whole.end <= range.begin) return removed;
      origin = found->second.origin;
      live_.remove_large(found->second.bytes);
      stock_.ledger.drop_reserved(found->second.bytes);
      outside_.erase(found);
    }
    note_free(whole.begin, {});
    if (whole.begin < range.begin) add_outside({whole.begin, range.begin}, origin);
    if (range.end < whole.end) add_outside({range.end, whole.end}, origin);
    removed += std::min(whole.end, range.end) - std::max(whole.begin, range.begin);
  }
  return 0;
}

}  // namespace memlane::detail
