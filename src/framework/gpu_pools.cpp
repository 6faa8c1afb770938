// Private pools: routing to them, growing them, restoring their layouts and returning their memory.
#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include <memlane/error.hpp>

#include "device/backoff.hpp"
#include "device/message.hpp"
#include "framework/gauges.hpp"
#include "framework/gpu_state.hpp"

namespace memlane::detail::framework {
namespace {

/// A new segment does not follow the last one when the arena changes to larger pages.
constexpr int kTriesToExtend = 2;

std::string describe(PoolId id) {
  return "private pool (" + std::to_string(id.first) + ", " + std::to_string(id.second) + ")";
}

PrivatePool::ShelfKey shelf_for(std::uint64_t stream_key, const BlockInfo& block) noexcept {
  return {stream_key, block.requested <= kLargestSmall};
}

void* obtain_from_user(const PrivatePool& pool, std::size_t bytes) {
  void* pointer = pool.source().allocate(bytes);
  if (pointer != nullptr) return pointer;
  throw OutOfMemory(
      "allocate: the allocator of " + describe(pool.id()) + " refused " + describe_bytes(bytes),
      {.requested_bytes = bytes});
}

}  // namespace

std::optional<BlockInfo> GpuAllocator::State::take_from(PrivatePool& from, std::uint64_t stream_key,
                                                        BlockInfo block) {
  const PrivatePool::ShelfKey key = shelf_for(stream_key, block);
  const std::optional<Range> range = from.take(key, block.size);
  if (!range) return std::nullopt;
  block.address = range->address;
  block.size = range->size;
  block.pool = from.id();
  enter({.info = block, .owner = &from, .shelf = key});
  return block;
}

BlockInfo GpuAllocator::State::allocate_private(std::unique_lock<std::mutex>& lock,
                                                const std::shared_ptr<PrivatePool>& from,
                                                std::uint64_t stream_key, const BlockInfo& block) {
  const PrivatePool::ShelfKey key = shelf_for(stream_key, block);
  const bool is_users = static_cast<bool>(from->source().allocate);
  for (int tries = 0;; ++tries) {
    if (const auto taken = take_from(*from, stream_key, block)) return *taken;
    // A shelf can go while the lock is let go, so it is looked up afresh each time.
    const auto arena_slot = [&]() -> std::optional<Arena>& {
      return key.second ? small_segments : from->shelf(key, block.stream).arena;
    };
    const std::size_t bytes =
        from->segment_size_for(from->shelf(key, block.stream), block.size, tries < kTriesToExtend);
    std::optional<Arena> arena = arena_slot();

    lock.unlock();
    if (!arena && !is_users) arena = pool.create_arena();
    void* pointer = is_users ? obtain_from_user(*from, bytes) : arena->allocate(bytes, {}, kGrain);
    const Range segment{reinterpret_cast<Address>(pointer), bytes};
    announce({segment.address, bytes, block.stream, from->id(), key.second}, true);
    lock.lock();

    if (!arena_slot()) arena_slot() = arena;
    if (is_users) stats.reserved_bytes.add(bytes);
    from->add_segment(from->shelf(key, block.stream), segment);
  }
}

void GpuAllocator::State::announce(const SegmentInfo& segment, bool is_new) {
  std::unique_lock lock(mutex);
  const SegmentObserver current = observer;
  lock.unlock();
  if (current) current(segment, is_new);
}

void GpuAllocator::State::list_sublets(Sublets& sublets) {
  const std::lock_guard guard(mutex);
  if (!routes.empty()) {
    throw CaptureError("a graph is being captured, or a private pool is being allocated from");
  }
  sublets.insert(transient->sublets().begin(), transient->sublets().end());
  for (const auto& [id, each] : private_pools) {
    sublets.insert(each->sublets().begin(), each->sublets().end());
  }
}

void GpuAllocator::State::wait_for_device() {
  const std::lock_guard gate(route_gate);
  {
    const std::lock_guard guard(mutex);
    if (!routes.empty()) return;
    ++stats.device_waits;
  }
  gpu.synchronize_device();
}

void GpuAllocator::State::return_segments(const PrivatePool& from,
                                          const std::vector<SegmentInfo>& segments) {
  for (const SegmentInfo& segment : segments) {
    announce(segment, false);
    auto* pointer = reinterpret_cast<void*>(segment.address);
    if (!from.source().deallocate) {
      PoolCore::of(pool).deallocate_idle(pointer);
      continue;
    }
    from.source().deallocate(pointer);
    const std::lock_guard guard(mutex);
    stats.reserved_bytes.remove(segment.size);
  }
}

std::size_t GpuAllocator::State::dissolve_unused(PoolId only) {
  std::vector<std::pair<std::shared_ptr<PrivatePool>, std::vector<SegmentInfo>>> leaving;
  std::vector<LiveBlock> unparked;
  std::size_t bytes = 0;
  {
    const std::lock_guard gate(route_gate);
    std::unique_lock lock(mutex);
    if (!routes.empty()) return 0;
    const auto empty_out = [&](const std::shared_ptr<PrivatePool>& each) {
      if (each->users != 0 || (only != PoolId{} && each->id() != only)) return false;
      const bool may_gain_a_segment = each.use_count() != 1;
      for (const SegmentInfo& segment :
           leaving.emplace_back(each, each->remove_free_segments()).second) {
        bytes += segment.size;
      }
      return !may_gain_a_segment && each->is_empty();
    };
    empty_out(transient);
    std::erase_if(private_pools, [&](const auto& entry) { return empty_out(entry.second); });
    if (only == PoolId{}) unparked.swap(parked);
    if (bytes == 0 && unparked.empty()) return 0;
    ++stats.device_waits;
    lock.unlock();
    // A graph's launches may be on any stream, so only an idle device proves its memory unused.
    gpu.synchronize_device();
  }
  for (const auto& [from, segments] : leaving) return_segments(*from, segments);
  for (const LiveBlock& block : unparked) {
    block.pool->deallocate(reinterpret_cast<void*>(block.info.address), *block.stream);
  }
  return bytes;
}

void GpuAllocator::State::reclaim(bool in_capture) {
  std::unique_lock lock(mutex);
  ++stats.retries;
  std::vector<Event> fences;
  transient->list_fences(fences);
  for (const auto& [id, each] : private_pools) {
    if (each->users == 0) each->list_fences(fences);
  }
  free_lingering(lock, lingering.take_all());
  poll_until([&] { return returning == 0; });
  if (in_capture) return;
  for (const Event& fence : fences) fence.synchronize();
  dissolve_unused({});
}

void GpuAllocator::release_cached(PoolId only) {
  State& state = *state_;
  if (state.gpu.is_lost()) return;
  if (only != PoolId{}) {
    // A trim takes from the arenas first.
    const std::size_t bytes = state.dissolve_unused(only);
    const std::size_t reserved = reserved_by(state.pool).current;
    if (bytes != 0) state.pool.trim(reserved - std::min(reserved, bytes));
    return;
  }
  state.wait_for_device();
  std::unique_lock lock(state.mutex);
  // Freeing a plain allocation waits for the device.
  const std::optional<Pool> uncached = state.routes.empty() ? state.uncached : std::nullopt;
  state.free_lingering(lock, state.lingering.take_finished());
  state.dissolve_unused({});
  state.pool.trim();
  if (uncached) uncached->trim();
}

const std::shared_ptr<PrivatePool>& GpuAllocator::State::add_user(PoolId id, bool joins_segments,
                                                                  SegmentSource source) {
  if (id == PoolId{}) throw std::invalid_argument(describe(id) + " is not a valid name");
  auto known = private_pools.find(id);
  if (known == private_pools.end()) {
    auto made = std::make_shared<PrivatePool>(id, joins_segments, std::move(source));
    known = private_pools.emplace(id, std::move(made)).first;
  }
  ++known->second->users;
  return known->second;
}

void GpuAllocator::retain_pool(PoolId id, SegmentSource source) {
  const std::lock_guard guard(state_->mutex);
  static_cast<void>(state_->add_user(id, false, std::move(source)));
}

// PyTorch calls some of these from destructors, so a pool that has gone is no error.

void GpuAllocator::release_pool(PoolId id) {
  if (state_->gpu.is_lost()) return;
  const std::lock_guard guard(state_->mutex);
  if (PrivatePool* pool = state_->private_pool(id); pool != nullptr && pool->users > 0) {
    --pool->users;
  }
}

int GpuAllocator::pool_users(PoolId id) const {
  const std::lock_guard guard(state_->mutex);
  const PrivatePool* pool = state_->private_pool(id);
  return pool != nullptr ? pool->users : 0;
}

void GpuAllocator::set_lends(PoolId id, bool lends) {
  if (state_->gpu.is_lost()) return;
  const std::lock_guard guard(state_->mutex);
  if (PrivatePool* pool = state_->private_pool(id)) pool->lends = lends;
}

void GpuAllocator::set_unsplit(PoolId id) {
  const std::lock_guard guard(state_->mutex);
  if (PrivatePool* pool = state_->private_pool(id)) pool->splits = false;
}

void GpuAllocator::begin_route(PoolId id, std::function<bool(NativeStream)> filter) {
  State& state = *state_;
  const std::lock_guard gate(state.route_gate);
  const std::lock_guard guard(state.mutex);
  state.routes.reserve(state.routes.size() + 1);
  state.routes.push_back({state.add_user(id, state.has_pages, {}), std::move(filter)});
}

void GpuAllocator::end_route(PoolId id) {
  const std::lock_guard guard(state_->mutex);
  auto& routes = state_->routes;
  // Threads that each route to one pool end their own route, not the latest.
  const auto is_to_pool = [&](const State::Route& route) { return route.pool->id() == id; };
  auto route = std::find_if(routes.rbegin(), routes.rend(), [&](const State::Route& each) {
    return is_to_pool(each) && each.thread == std::this_thread::get_id();
  });
  if (route == routes.rend()) route = std::find_if(routes.rbegin(), routes.rend(), is_to_pool);
  if (route == routes.rend()) {
    throw std::invalid_argument("no allocations are being routed to " + describe(id));
  }
  route->pool->settle();  // Streams that were captured until now can take their events.
  routes.erase(std::next(route).base());
}

std::vector<BlockInfo> GpuAllocator::State::blocks_of(const PrivatePool* owner) const {
  std::vector<BlockInfo> blocks;
  for (const auto& [address, block] : live) {
    if (owner != nullptr && block.owner == owner) blocks.push_back(block.info);
  }
  return blocks;
}

std::vector<BlockInfo> GpuAllocator::live_blocks(PoolId id) const {
  const std::lock_guard guard(state_->mutex);
  return state_->blocks_of(state_->private_pool(id));
}

std::vector<BlockInfo> GpuAllocator::restore(PoolId id, const std::vector<BlockInfo>& blocks) {
  State& state = *state_;
  // The graph whose layout this is has written these addresses already, so the work of the streams
  // that hold blocks back must be over before they are live again.
  state.wait_for_device();
  const std::lock_guard guard(state.mutex);
  PrivatePool* pool = state.private_pool(id);
  if (pool == nullptr) throw std::invalid_argument("restore: " + describe(id) + " has gone");
  pool->settle();

  const auto key_of = [](const BlockInfo& block) {
    return shelf_for(shelf_key_of(block.stream), block);
  };
  // The layout is tried on a copy, so that one that does not fit changes nothing.
  std::vector<BlockInfo> before = state.blocks_of(pool);
  PrivatePool::Shelves shelves = pool->shelves();
  for (const BlockInfo& block : before) {
    shelves.at(key_of(block)).free.put({block.address, block.size});
  }
  for (const BlockInfo& block : blocks) {
    const auto shelf = shelves.find(key_of(block));
    if (shelf == shelves.end() || !shelf->second.free.covers({block.address, block.size})) {
      throw std::invalid_argument("restore: the " + count_bytes(block.size) + " at " +
                                  describe_pointer(reinterpret_cast<void*>(block.address)) +
                                  " are not free in " + describe(id));
    }
    shelf->second.free.take({block.address, block.size});
  }
  pool->shelves() = std::move(shelves);
  for (const BlockInfo& block : before) {
    static_cast<void>(state.remove(state.live.find(block.address)));
  }
  for (const BlockInfo& block : blocks) {
    state.enter({.info = block, .owner = pool, .shelf = key_of(block)});
  }
  return before;
}

void GpuAllocator::set_observer(SegmentObserver observer) {
  const std::lock_guard guard(state_->mutex);
  state_->observer.swap(observer);
}

}  // namespace memlane::detail::framework
