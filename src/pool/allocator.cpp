#include "pool/allocator.hpp"

#include <algorithm>
#include <cstdio>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <utility>

#include <memlane/detail/bulk_allocations.hpp>

#include "base/message.hpp"
#include "base/profiler_range.hpp"
#include "pool/small_blocks.hpp"

namespace memlane::detail {
namespace {

constexpr std::size_t kLargestUsualAlignment = 4096;
/// Other threads can take the pages that a request has mapped, so in the end it keeps the lock.
constexpr int kMostUnlockedMappings = 4;
/// Smaller blocks add up to little, and are the likeliest to outlive the rest of a model.
constexpr std::size_t kSmallestInBulk = 64 * kKiB;
/// A pool of less than this has taken only a few milliseconds to map.
constexpr std::size_t kBulkFrom = 64 * kMiB;

/// A framework's blocks all have one alignment, and keep it for each other by taking multiples.
Extent extent_for(std::size_t bytes, std::size_t alignment, const Origin& origin) noexcept {
  alignment = std::max(alignment, kDefaultAlignment);
  return {align_up(bytes, origin.owner != nullptr ? alignment : kDefaultAlignment), alignment};
}

/// Only a block that has its pages to itself can be evicted. So a pool that spills gives them to
/// any that grows by no more than a third for it.
Extent with_own_pages(Extent extent, const HeapSet& heaps) noexcept {
  if (!heaps.spill || heaps.backing != Backing::pages) [[likely]] {
    return extent;
  }
  const std::size_t page = heaps.account.traits.granularity;
  const std::size_t size = align_up(extent.size, page);
  if (size < StreamCache::kSizeBound || size - extent.size > extent.size / 3) return extent;
  return {size, std::max(extent.alignment, page)};
}

bool is_small(Extent extent) noexcept { return extent.padded() < StreamCache::kSizeBound; }

void* pointer_to(const Block& block) noexcept { return reinterpret_cast<void*>(block.address); }

}  // namespace

[[gnu::always_inline]] inline void* Allocator::take_cached(StreamContext& context, Extent extent,
                                                           std::size_t bytes,
                                                           const Origin& origin) {
  const std::lock_guard cache_lock(context.cache.lock());
  Block* block = context.cache.allocate(extent, bytes);
  if (block == nullptr) return nullptr;
  block->origin = origin;
  pool_.live.add_small(bytes);
  return pointer_to(*block);
}

[[gnu::always_inline]] inline void* Allocator::take_large(StreamContext& context, Extent extent,
                                                          std::size_t bytes, const Origin& origin) {
  extent = with_own_pages(extent, pool_.heaps);
  const PoolLock lock(pool_);
  // What lies ready may be more than a framework's quota.
  if (origin.owner != nullptr && origin.owner->framework->has_quota() &&
      pool_.exceeds_limits(origin.owner->framework, bytes, pool_.live.large())) {
    return nullptr;
  }
  pool_.large_blocks.reserve_one();
  Heap* heap = pool_.heaps.starts_a_turn(context)
                   ? nullptr
                   : pool_.heaps.main.of(&context).large_heap(extent.size);
  Block* block = heap != nullptr ? heap->take_ready(extent, context.timeline) : nullptr;
  if (block == nullptr) return nullptr;
  pool_.heaps.note_user(context);
  pool_.add_large(*block, bytes, origin);
  return pointer_to(*block);
}

void* Allocator::take_ready(StreamContext& context, Extent extent, std::size_t bytes,
                            const Origin& origin) {
  return is_small(extent) ? take_cached(context, extent, bytes, origin)
                          : take_large(context, extent, bytes, origin);
}

void* Allocator::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment,
                          ArenaState* arena, const Origin& origin) {
  const bool is_usual = arena == nullptr && bytes - 1 < kLargestRequest - 1 &&
                        alignment <= kLargestUsualAlignment && is_power_of_two(alignment) &&
                        !pool_.settings.pass_through && !pool_.backend.is_lost();
  if (StreamContext* context = is_usual ? streams_.recall(stream) : nullptr) [[likely]] {
    const Extent extent = extent_for(bytes, alignment, origin);
    void* pointer = is_small(extent) ? take_cached(*context, extent, bytes, origin)
                                     : take_large(*context, extent, bytes, origin);
    if (pointer != nullptr) [[likely]] {
      return pointer;
    }
  }
  return allocate_slowly(bytes, stream, alignment, arena, origin);
}

void* Allocator::allocate_slowly(std::size_t bytes, const Stream& stream, std::size_t alignment,
                                 ArenaState* arena, const Origin& origin) {
  pool_.backend.require_usable("allocate");
  if (!is_power_of_two(alignment)) {
    throw std::invalid_argument("allocate: alignment " + std::to_string(alignment) + " for " +
                                describe_bytes(bytes) + " is not a power of two");
  }
  if ((bytes | alignment) >= kLargestRequest) return nullptr;
  const Extent asked = extent_for(std::max(bytes, std::size_t{1}), alignment, origin);
  Extent extent = asked;
  CallContext call;
  streams_.for_allocation(call, stream, "allocate", arena);
  HeapGroup& main = pool_.heaps.main.of(call.context);
  HeapGroup& heaps = call.capture_arena != nullptr ? call.capture_arena->graphs
                     : arena != nullptr            ? arena->eager
                                                   : main;
  void* pointer = nullptr;
  if (pool_.settings.pass_through) {
    extent.size = std::max(bytes, std::size_t{1});  // A sanitizer should see the true end.
  } else if (&heaps == &main) {
    extent = with_own_pages(extent, pool_.heaps);
    pointer = take_ready(*call.context, extent, bytes, origin);
    if (pointer != nullptr) return pointer;
  }

  const Request request{bytes, extent, heaps, origin, call};
  if (extent.padded() <= pool_.heaps.account.traits.capacity) {
    const ProfilerRange range("allocate", bytes);
    const auto is_served = [&] { return (pointer = attempt(request)) != nullptr; };
    if (is_served() || pool_.reclaim_chain.run(
                           {bytes, std::ref(is_served), request.framework(), is_main(request)})) {
      return pointer;
    }
  }
  // A block that starts on the host never moves, and so may share its pages.
  return spill({bytes, asked, heaps, origin, call});
}

void* Allocator::try_allocate(Side side, std::size_t bytes, const Stream& stream,
                              std::size_t alignment, const Origin& origin) {
  const Extent extent = extent_for(bytes, alignment, origin);
  CallContext call;
  streams_.for_allocation(call, stream, "allocate", nullptr);
  HeapGroup& heaps = pool_.heaps.main.of(call.context);
  return side == Side::host
             ? take_on_host({bytes, extent, heaps, origin, call})
             : attempt({bytes, with_own_pages(extent, pool_.heaps), heaps, origin, call});
}

void* Allocator::attempt(const Request& request) {
  Mapper mapper;
  Heap* mapped = nullptr;
  for (int mappings = 0;; ++mappings) {
    {
      const PoolLock lock(pool_);
      bool may_unlock = mappings < kMostUnlockedMappings;
      if (mapper.heap != nullptr) {  // It has run.
        mapped = mapper.heap;
        // After a failure, the search under the lock meets the cause again and deals with it.
        const std::size_t claimed = mapper.claimed_bytes();
        may_unlock = mapper.heap->publish(mapper) == claimed && may_unlock;
        --pool_.unlocked_driver_work;
      }
      void* pointer = search(request, mapped, may_unlock ? &mapper : nullptr);
      if (!mapper.has_work()) return pointer;
      ++pool_.unlocked_driver_work;
    }
    mapper.run(pool_.heaps.account.source());
  }
}

void* Allocator::search(const Request& request, Heap* mapped, Mapper* mapper) {
  HeapSet& heaps = pool_.heaps;
  const CallContext& call = request.call;
  HeapGroup& main = heaps.main.of(call.context);
  // A request that cannot fit should leave the pool as it is, not release memory in vain.
  if (pool_.exceeds_limits(request.framework(), request.bytes, pool_.live.large())) return nullptr;
  if (call.capture_arena != nullptr) call.capture_arena->graph_scopes.insert(request.origin.scope);
  if (call.kind != CallContext::Kind::captured) heaps.note_user(*call.context);
  Search search{heaps.begin_search(call), pool_.common_limit(), request.framework()};
  Budget& budget = heaps.budget;
  if (mapped == nullptr) {  // Or the budget would take one request for two.
    budget.note_activity(pool_.large_allocations, heaps.account, search.reuse.is_exclusive());
  }
  budget.note_peak(pool_.live.peak());
  const std::size_t live_after =
      pool_.live.estimate() + request.bytes + heaps.withheld_beside(*call.context, request.bytes);
  budget.expect_live(live_after);

  const bool is_pooled = is_main(request) && !pool_.settings.pass_through;
  const bool is_bulk = is_pooled && request.extent.size >= kSmallestInBulk &&
                       heaps.account.reserved >= kBulkFrom && BulkAllocations::is_on();
  if (is_small(request.extent) && is_pooled && !is_bulk) {
    Block* block = take_small(heaps, *call.context, request.extent, request.bytes, search);
    if (block == nullptr) return nullptr;
    budget.note_live(live_after);
    block->origin = request.origin;  // Whoever reads another's origin holds the pool's lock.
    pool_.live.add_small(request.bytes);
    return pointer_to(*block);
  }

  pool_.large_blocks.reserve_one();
  // A pause frees only the pages that hold nothing but its scope's blocks.
  if (request.origin.scope != 0) main.forgo_huge_pages();
  // Blocks in bulk fill their pages together, as one larger block would.
  const std::size_t size =
      is_bulk ? align_up(request.extent.size, HeapGroup::kCoarsePage) : request.extent.size;
  // A block that may be evicted is rounded up to pages, so they are of the smallest size.
  const std::optional<std::size_t> bound =
      heaps.spill ? heaps.account.traits.granularity : search.group_limit();
  Heap& heap = mapped != nullptr ? *mapped
               : is_small(request.extent) && !is_bulk
                   ? request.heaps.small_heap()
                   : request.heaps.choose_large_heap(size, bound);
  search.mapper = mapper;
  const std::size_t before = heaps.account.reserved;
  Block* block = heaps.take(request.heaps, heap, request.extent, search, HeapSet::Effort::utmost);
  request.heaps.note_growth(size,
                            heaps.account.reserved - std::min(before, heaps.account.reserved));
  if (block == nullptr) return nullptr;
  budget.note_live(live_after);
  if (heaps.backing == Backing::pages && main.is_coarse(block->region->heap)) {
    pool_.large_hint.offer(*block->region);
  }
  if (call.kind == CallContext::Kind::captured) block->stamp = call.stamp(false);
  pool_.add_large(*block, request.bytes, request.origin);
  return pointer_to(*block);
}

void* Allocator::take_on_host(const Request& request) {
  const PoolLock lock(pool_);
  pool_.large_blocks.reserve_one();
  ReuseCheck reuse = pool_.heaps.begin_search(request.call);
  Block* block = pool_.heaps.spill->take(request.extent, reuse);
  if (block == nullptr) return nullptr;
  pool_.add_large(*block, request.bytes, request.origin);
  return pointer_to(*block);
}

void* Allocator::spill(const Request& request) {
  // The memory of an arena or a graph would stay slow for good.
  if (!pool_.heaps.spill || !is_main(request)) return nullptr;
  void* pointer = take_on_host(request);
  if (pointer == nullptr || pool_.heaps.spill->has_warned.exchange(true)) return pointer;
  std::fprintf(stderr,
               "memlane: a pool has run out of memory, and spills %zu bytes to the host. Spilled "
               "blocks are slow; the pool's statistics count them from here on.\n",
               request.bytes);
  return pointer;
}

}  // namespace memlane::detail
