// Allocation, from the fast paths down to the last steps before failing.
#include <algorithm>
#include <cstdio>
#include <mutex>
#include <stdexcept>

#include <memlane/error.hpp>

#include "device/message.hpp"
#include "device/profiler_range.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail {
namespace {

/// Far above any device, and low enough that sums of sizes and alignments cannot wrap.
constexpr std::size_t kLargestRequest = SizeIndex::kSizeBound / 8;
constexpr std::size_t kLargestUsualAlignment = 4096;

/// A framework's blocks all have one alignment, and keep it for each other by taking multiples.
Extent extent_for(std::size_t bytes, std::size_t alignment, const Origin& origin) noexcept {
  alignment = std::max(alignment, kDefaultAlignment);
  return {align_up(bytes, origin.owner != nullptr ? alignment : kDefaultAlignment), alignment};
}

void* pointer_to(const Block& block) noexcept { return reinterpret_cast<void*>(block.address); }

[[noreturn]] void reject_alignment(std::size_t bytes, std::size_t alignment) {
  throw std::invalid_argument("allocate: alignment " + std::to_string(alignment) + " for " +
                              describe_bytes(bytes) + " is not a power of two");
}

}  // namespace

[[gnu::always_inline]] inline void* PoolCore::hand_out(Block& block, std::size_t bytes,
                                                       const Origin& origin) noexcept {
  block.requested = bytes;
  block.origin = origin;
  large_blocks_.insert(block);
  live_.add_large(bytes);
  if (origin.owner != nullptr) stock_.note_taken(*origin.owner->lane, block.size);
  ++large_allocations_;
  return pointer_to(block);
}

[[gnu::always_inline]] inline void* PoolCore::take_cached(Lane& lane, Extent extent,
                                                          std::size_t bytes, const Origin& origin) {
  const std::lock_guard guard(lane.cache.lock());
  Block* block = lane.cache.allocate(extent, bytes);
  if (block == nullptr) return nullptr;
  block->origin = origin;
  live_.add_small(bytes);
  return pointer_to(*block);
}

[[gnu::always_inline]] inline void* PoolCore::take_ready(Lane& lane, Extent extent,
                                                         std::size_t bytes, const Origin& origin) {
  const Guard guard(*this);
  large_blocks_.reserve_one();
  Heap* heap = stock_.starts_a_turn(lane) ? nullptr : stock_.main.large_heap();
  Block* block = heap != nullptr ? heap->take_ready(extent, lane.timeline) : nullptr;
  if (block == nullptr) return nullptr;
  stock_.note_user(lane);
  return hand_out(*block, bytes, origin);
}

void* PoolCore::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment,
                         ArenaState* arena, const Origin& origin) {
  const bool is_usual = arena == nullptr && bytes - 1 < kLargestRequest - 1 &&
                        alignment <= kLargestUsualAlignment && is_power_of_two(alignment);
  if (!is_usual || !is_ordinary()) [[unlikely]] {
    return allocate_generally(bytes, stream, alignment, arena, origin);
  }
  if (Lane* lane = recall(stream)) [[likely]] {
    const Extent extent = extent_for(bytes, alignment, origin);
    void* pointer = extent.padded() < StreamCache::kSizeBound
                        ? take_cached(*lane, extent, bytes, origin)
                        : take_ready(*lane, extent, bytes, origin);
    if (pointer != nullptr) [[likely]] {
      return pointer;
    }
  }
  return allocate_generally(bytes, stream, alignment, nullptr, origin);
}

void* PoolCore::allocate_generally(std::size_t bytes, const Stream& stream, std::size_t alignment,
                                   ArenaState* arena, const Origin& origin) {
  return is_watched() ? allocate_watched(bytes, stream, alignment, arena, origin)
                      : allocate_plainly(bytes, stream, alignment, arena, origin);
}

void* PoolCore::allocate_plainly(std::size_t bytes, const Stream& stream, std::size_t alignment,
                                 ArenaState* arena, const Origin& origin) {
  backend_.require_usable("allocate");
  if (!is_power_of_two(alignment)) reject_alignment(bytes, alignment);
  if ((bytes | alignment) >= kLargestRequest) fail(bytes, alignment);
  Extent extent = extent_for(std::max(bytes, std::size_t{1}), alignment, origin);
  Caller caller;
  if (recall(caller, stream)) {
    backend_.note_user(caller.stream, false);
  } else {
    identify(backend_, caller, stream, "allocate", Purpose::allocate, arena);
  }
  Space& space = caller.capture_arena != nullptr ? caller.capture_arena->graphs
                 : arena != nullptr              ? arena->eager
                                                 : stock_.main;
  if (settings_.pass_through) {
    extent.size = std::max(bytes, std::size_t{1});  // A sanitizer should see the true end.
    return allocate_slowly({bytes, extent, space, false, origin}, caller);
  }

  const bool is_small = extent.padded() < StreamCache::kSizeBound && &space == &stock_.main;
  if (&space == &stock_.main) {
    void* pointer = is_small ? take_cached(*caller.lane, extent, bytes, origin)
                             : take_ready(*caller.lane, extent, bytes, origin);
    if (pointer != nullptr) return pointer;
  }
  return allocate_slowly({bytes, extent, space, is_small, origin}, caller);
}

void* PoolCore::allocate_slowly(const Request& request, const Caller& caller) {
  void* pointer = nullptr;
  if (request.extent.padded() <= stock_.ledger.traits.capacity) {
    const ProfilerRange range("allocate", request.bytes);
    const auto attempt = [&] { return (pointer = try_allocate(request, caller)) != nullptr; };
    if (attempt() || reclaim_chain_.run({request.bytes, std::ref(attempt)})) return pointer;
  }
  pointer = try_spill(request, caller);
  if (pointer == nullptr) fail(request.bytes, request.extent.alignment);
  return pointer;
}

void* PoolCore::try_allocate(const Request& request, const Caller& caller) {
  const Guard guard(*this);
  // A request that cannot fit should leave the pool as it is, not release memory in vain.
  const std::size_t wanted = request.bytes + live_.large();
  if (stock_.limit && wanted - std::min(wanted, stock_.unreserved()) > *stock_.limit)
    return nullptr;
  if (request.growing != nullptr) return try_grow(request, caller);
  if (caller.capture_arena != nullptr)
    caller.capture_arena->graph_scopes.insert(request.origin.scope);
  if (caller.kind != Caller::Kind::captured) stock_.note_user(*caller.lane);
  Order order = stock_.begin_search(caller);
  Budget& budget = stock_.budget;
  budget.note_activity(large_allocations_, stock_.ledger);
  budget.note_peak(live_.peak());
  // What an exclusive stream has freed serves no other, so the pool needs it as if it were live.
  const std::size_t live_after = live_.estimate() + request.bytes + stock_.withheld -
                                 std::min(caller.lane->withheld, request.bytes);
  budget.expect_live(live_after);

  if (request.is_small) {
    Block* block = stock_.take_small(*caller.lane, request.extent, request.bytes, order);
    if (block == nullptr) return nullptr;
    budget.note_live(live_after);
    block->origin = request.origin;  // Whoever reads another's origin holds the pool's lock.
    live_.add_small(request.bytes);
    return pointer_to(*block);
  }
  large_blocks_.reserve_one();
  Space& space = request.space;
  Heap& heap = request.extent.padded() < StreamCache::kSizeBound
                   ? space.small_heap()
                   : space.choose_large_heap(request.extent.size, stock_.limit);
  Block* block = stock_.take(space, heap, request.extent, order, Stock::Effort::utmost);
  if (block == nullptr) return nullptr;
  budget.note_live(live_after);
  const Region& region = *block->region;
  if (stock_.backing == Backing::pages && stock_.main.is_coarse(region.heap) &&
      region.size >= large_span_.load(std::memory_order_relaxed) &&
      region.base != large_base_.load(std::memory_order_relaxed)) {
    large_base_.store(region.base, std::memory_order_relaxed);
    large_span_.store(region.size, std::memory_order_relaxed);
  }
  if (caller.kind == Caller::Kind::captured) block->stamp = caller.stamp(false);
  return hand_out(*block, request.bytes, request.origin);
}

void* PoolCore::try_spill(const Request& request, const Caller& caller) {
  // The memory of an arena, a graph or a growing block would stay slow for good.
  if (!stock_.spill || &request.space != &stock_.main || request.growing != nullptr) return nullptr;
  void* pointer = nullptr;
  {
    const Guard guard(*this);
    large_blocks_.reserve_one();
    Order order = stock_.begin_search(caller);
    Block* block = stock_.spill->take(request.extent, order);
    if (block == nullptr) return nullptr;
    pointer = hand_out(*block, request.bytes, request.origin);
    if (stock_.spill->blocks != 1) return pointer;
  }
  std::fprintf(stderr,
               "memlane: a pool has run out of memory, and spills %zu bytes to the host. Spilled "
               "blocks are slow; the pool's statistics count them from here on.\n",
               request.bytes);
  return pointer;
}

void PoolCore::fail(std::size_t bytes, std::size_t alignment) {
  {
    const Guard guard(*this);
    ++failed_allocations_;
  }
  throw inventory_.out_of_memory(bytes, alignment);
}

}  // namespace memlane::detail
