// Allocating and freeing blocks.
#include <array>
#include <atomic>
#include <stdexcept>
#include <string>
#include <utility>

#include <memlane/error.hpp>

#include "device/at_scope_end.hpp"
#include "device/message.hpp"
#include "device/per_process.hpp"
#include "framework/gauges.hpp"
#include "framework/gpu_state.hpp"
#include "framework/stream_ref.hpp"
#include "pool/residency.hpp"

namespace memlane::detail::framework {
namespace {

constexpr std::size_t kMostGpus = 256;
/// Far above any device, and low enough that rounding cannot wrap.
constexpr std::size_t kLargestRequest = std::size_t{1} << 60;

constinit std::array<std::atomic<GpuAllocator*>, kMostGpus> allocators{};
constinit std::atomic<int> allocator_bound{0};
constinit PerProcess<std::mutex> opening;  // Held to change those two.

Gpu& gpu_of(const Pool& pool) {
  Gpu* gpu = Gpu::of(Access::backend(pool.device()));
  if (gpu == nullptr) throw std::invalid_argument("a framework's allocator needs a GPU's pool");
  return *gpu;
}

std::size_t round_to_grain(std::size_t bytes) noexcept {
  return align_up(std::min(bytes, kLargestRequest), kGrain);
}

BlockInfo unplaced_block(std::size_t bytes, StreamRef stream) noexcept {
  return {0, round_to_grain(bytes), bytes, stream.handle, {}};
}

Usage& class_of(Stats& stats, const BlockInfo& block) noexcept {
  return block.requested <= kLargestSmall ? stats.small : stats.large;
}

/// Gives the block this thread's scope, or it would be paused with its last owner's. False if a
/// pause has taken it first.
bool adopt(const Pool& pool, const Lingering::Block& block) {
  const auto address = reinterpret_cast<Address>(block.pointer);
  bool is_adopted = false;
  PoolCore::of(pool).with_origin(block.pointer, [&](Origin& origin) {
    is_adopted = !is_paused({address, address + block.size});
    if (is_adopted) origin.scope = current_origin().scope;
  });
  return is_adopted;
}

}  // namespace

void avoid_stream_waits(const Pool& pool) { PoolCore::of(pool).avoid_stream_waits(); }

void* allocate_on_grain(const Pool& pool, std::size_t bytes, const Stream& stream) {
  if (pool.guard() != GuardMode::off) return pool.allocate(bytes, stream, kGrain);
  // Asking for the alignment would pass over exact fits. It comes by itself unless others use the
  // pool too.
  const std::size_t size = round_to_grain(bytes);
  void* pointer = pool.allocate(size, stream);
  if (reinterpret_cast<Address>(pointer) % kGrain == 0) return pointer;
  pool.deallocate(pointer, stream);
  return pool.allocate(size, stream, kGrain);
}

GpuAllocator::State::State(const Pool& shared_pool)
    : pool(shared_pool),
      gpu(gpu_of(pool)),
      default_stream(pool.device().default_stream()),
      has_pages(PoolCore::of(pool).has_pages()),
      first_limit(pool.limit()),
      subletter(std::make_shared<Subletter>([this](Sublets& sublets) { list_sublets(sublets); })),
      transient(std::make_shared<PrivatePool>(PoolId{}, has_pages, SegmentSource{})) {
  PoolCore::of(pool).add_subletter(subletter);
  PoolCore::of(pool).set_reclaimer(reclaimer);
  avoid_stream_waits(pool);
}

GpuAllocator::GpuAllocator(const Pool& pool) : state_(std::make_unique<State>(pool)) {}

GpuAllocator::~GpuAllocator() = default;

GpuAllocator& GpuAllocator::of(int gpu) {
  if (GpuAllocator* known = opened(gpu)) return *known;
  const Pool pool = Device::cuda(gpu).pool();
  auto& slot = allocators.at(static_cast<std::size_t>(gpu));
  // The pool may call an allocator as soon as it is made, so a spare one could not be destroyed.
  const std::lock_guard guard(opening.get());
  if (slot.load() == nullptr) {
    allocator_bound.store(std::max(allocator_bound.load(), gpu + 1));
    slot.store(new GpuAllocator(pool));
  }
  return *slot.load();
}

GpuAllocator* GpuAllocator::opened(int gpu) noexcept {
  const auto index = static_cast<std::size_t>(gpu);
  return index < kMostGpus ? allocators[index].load(std::memory_order_acquire) : nullptr;
}

int GpuAllocator::opened_bound() noexcept { return allocator_bound.load(); }

const Pool& GpuAllocator::pool() const noexcept { return state_->pool; }

BlockInfo GpuAllocator::allocate(std::size_t bytes, StreamRef stream) {
  State& state = *state_;
  state.gpu.require_usable("allocate");
  try {
    return state.allocate(bytes, stream);
  } catch (const OutOfMemory&) {
    const std::lock_guard guard(state.mutex);
    if (const auto lent = state.borrow(bytes, stream)) return *lent;
    ++state.stats.failures;
    throw;
  }
}

std::shared_ptr<PrivatePool> GpuAllocator::State::route_of(NativeStream stream) const {
  const auto route = std::find_if(routes.rbegin(), routes.rend(),
                                  [&](const Route& each) { return each.filter(stream); });
  return route != routes.rend() ? route->pool : nullptr;
}

BlockInfo GpuAllocator::State::allocate(std::size_t bytes, StreamRef stream) {
  BlockInfo block = unplaced_block(bytes, stream);
  std::unique_lock lock(mutex);
  if (const std::shared_ptr<PrivatePool> chosen = route_of(stream.handle)) {
    return allocate_private(lock, chosen, shelf_key_of(stream.handle), block);
  }
  if (const Stream* kept = kept_stream(stream)) {
    if (auto again = is_caching ? lingering.reuse(*kept, block.size) : std::nullopt) {
      lock.unlock();
      const bool is_adopted = adopt(pool, *again);
      lock.lock();
      if (is_adopted) {
        block.address = reinterpret_cast<Address>(again->pointer);
        block.is_shared = true;
        enter({.info = block, .pool = &pool, .stream = kept, .fences = std::move(again->fences)});
        return block;
      }
      lingering.add(std::move(*again), stream.handle);
    }
    const Pool& from = is_caching ? pool : *uncached;
    free_lingering(lock, lingering.take_finished());
    return allocate_shared(from, *kept, block);
  }
  // The driver reuses the handles of dead streams, whose work may still be pending.
  const bool has_id = gpu.capture_status(stream.handle) == CaptureStatus::none;
  const std::uint64_t key =
      has_id ? gpu.stream_id(stream.handle) << 1 | 1 : shelf_key_of(stream.handle);
  return allocate_private(lock, transient, key, block);
}

BlockInfo GpuAllocator::State::allocate_shared(const Pool& from, const Stream& stream,
                                               BlockInfo block) {
  void* pointer = allocate_on_grain(from, block.requested, stream);
  block.address = reinterpret_cast<Address>(pointer);
  block.is_shared = true;
  try {
    const std::lock_guard guard(mutex);
    enter({.info = block, .pool = &from, .stream = &stream});
  } catch (...) {
    from.deallocate(pointer, stream);
    throw;
  }
  return block;
}

std::optional<BlockInfo> GpuAllocator::State::borrow(std::size_t bytes, StreamRef stream) {
  if (route_of(stream.handle)) return std::nullopt;  // Its blocks must lie in that very pool.
  // A graph would go on using the block after the lender had it back.
  if (gpu.capture_status(bare_stream(stream).native()) != CaptureStatus::none) return std::nullopt;
  for (const auto& [id, lender] : private_pools) {
    if (!lender->lends) continue;
    if (auto lent =
            take_from(*lender, shelf_key_of(stream.handle), unplaced_block(bytes, stream))) {
      return lent;
    }
  }
  return std::nullopt;
}

const Stream* GpuAllocator::State::kept_stream(StreamRef stream) {
  if (stream.gpu != gpu.index()) return nullptr;
  if (is_legacy(stream.handle)) return &default_stream;
  if (const auto known = kept_streams.find(stream.handle); known != kept_streams.end()) {
    return &known->second;
  }
  if (!stream.is_lasting) return nullptr;
  Stream kept = Stream::borrow(pool.device(), stream.handle, std::make_shared<char>());
  return &kept_streams.emplace(stream.handle, std::move(kept)).first->second;
}

void GpuAllocator::State::enter(LiveBlock block) {
  const BlockInfo info = block.info;
  live.emplace(info.address, std::move(block));
  add_block(stats.all, info.size, info.requested);
  add_block(class_of(stats, info), info.size, info.requested);
}

LiveBlock GpuAllocator::State::remove(LiveBlocks::iterator entry) noexcept {
  LiveBlock block = std::move(entry->second);
  live.erase(entry);
  remove_block(stats.all, block.info.size, block.info.requested);
  remove_block(class_of(stats, block.info), block.info.size, block.info.requested);
  return block;
}

std::optional<BlockInfo> GpuAllocator::deallocate(void* pointer,
                                                  std::optional<StreamRef> current) noexcept {
  State& state = *state_;
  if (state.gpu.is_lost()) return BlockInfo{};
  std::unique_lock lock(state.mutex);
  const auto found = state.live.find(reinterpret_cast<Address>(pointer));
  if (found == state.live.end()) return std::nullopt;
  LiveBlock block = state.remove(found);
  const BlockInfo info = block.info;
  try {
    if (block.owner != nullptr) {
      block.owner->put(block.shelf, {info.address, info.size}, std::move(block.users));
      return info;
    }
    // Any other stream may have been destroyed while it was current.
    const Stream* kept = current ? state.kept_stream(*current) : nullptr;
    lock.unlock();
    state.free_shared(std::move(block), kept != nullptr ? *kept : Stream{});
  } catch (...) {
    report_current_exception("freeing a framework's block");
  }
  return info;
}

void GpuAllocator::State::free_shared(LiveBlock block, const Stream& current) {
  auto* pointer = reinterpret_cast<void*>(block.info.address);
  try {
    // A capture has queued nothing yet, and the program keeps what a graph will use.
    if (current && current != *block.stream && !current.is_capturing()) {
      if (block.pool == &pool && pool.guard() == GuardMode::off) {
        Fence fence{current.native(), current.record()};
        std::erase_if(block.fences, [&](const Fence& old) { return old.stream == fence.stream; });
        block.fences.push_back(std::move(fence));
      } else {
        add_once(block.users, current);
      }
    }
    for (const Stream& each : block.users) block.pool->record_use(pointer, each);
    std::erase_if(block.fences, [](const Fence& fence) { return fence.event.ready(); });
    if (!block.fences.empty()) {
      const std::lock_guard guard(mutex);
      lingering.add({pointer, block.info.size, block.users.empty(), block.stream, block.fences},
                    current.native());
      return;
    }
  } catch (const std::exception&) {
    const std::lock_guard guard(mutex);
    parked.push_back(std::move(block));
    return;
  }
  block.pool->deallocate(pointer, *block.stream);
}

void GpuAllocator::State::free_lingering(std::unique_lock<std::mutex>& lock,
                                         const std::vector<Lingering::Block>& blocks) {
  if (blocks.empty()) return lock.unlock();
  ++returning;
  const AtScopeEnd returned([this] { --returning; });
  lock.unlock();
  for (const Lingering::Block& block : blocks) {
    for (const Fence& fence : block.fences) fence.event.synchronize();
    pool.deallocate(block.pointer, *block.own);
  }
}

std::optional<BlockInfo> GpuAllocator::find(const void* pointer) const {
  if (state_->gpu.is_lost()) return std::nullopt;
  const std::lock_guard guard(state_->mutex);
  const auto found = state_->live.find(reinterpret_cast<Address>(pointer));
  if (found == state_->live.end()) return std::nullopt;
  return found->second.info;
}

bool GpuAllocator::record_stream(const void* pointer, StreamRef stream) {
  State& state = *state_;
  state.gpu.require_usable("record_stream");
  const std::lock_guard guard(state.mutex);
  const auto found = state.live.find(reinterpret_cast<Address>(pointer));
  if (found == state.live.end()) return false;
  LiveBlock& block = found->second;
  if (stream.gpu == state.gpu.index() && stream.handle == block.info.stream) return true;
  const Stream* kept = state.kept_stream(stream);
  add_once(block.users, kept != nullptr ? *kept : bare_stream(stream));
  return true;
}

void GpuAllocator::set_fraction(double fraction) {
  if (!(fraction >= 0 && fraction <= 1)) {
    throw std::invalid_argument("the memory fraction " + std::to_string(fraction) +
                                " is not between 0 and 1");
  }
  std::optional<std::size_t> limit = state_->first_limit;
  if (fraction < 1) {
    const auto total = static_cast<double>(state_->gpu.mem_info().total);
    limit = std::min(limit.value_or(kLargestRequest), static_cast<std::size_t>(total * fraction));
  }
  state_->pool.set_limit(limit);
  const std::lock_guard guard(state_->mutex);
  state_->fraction = fraction;
}

double GpuAllocator::fraction() const {
  const std::lock_guard guard(state_->mutex);
  return state_->fraction;
}

void GpuAllocator::set_caching(bool is_on) {
  State& state = *state_;
  std::optional<Pool> made;
  if (!is_on) made = Pool(state.pool.device(), {.pass_through = true});
  const std::lock_guard guard(state.mutex);
  if (!state.uncached) state.uncached = made;
  state.is_caching = is_on;
}

}  // namespace memlane::detail::framework
