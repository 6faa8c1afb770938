// Blocks that grow and shrink in place. Each is alone in a heap, in an arena of its own.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "device/address_space.hpp"
#include "device/message.hpp"
#include "origin/site.hpp"
#include "pool/pool_core.hpp"
#include "pool/residency.hpp"
#include "pool/uses.hpp"

namespace memlane::detail {
namespace {

/// A block is never without a page, so that its address is its own.
std::size_t whole_pages(const Heap& heap, std::size_t bytes) noexcept {
  return align_up(std::max<std::size_t>(bytes, 1), heap.page_bytes());
}

/// Throws if it was the addresses for `most` bytes that a new block lacked, and not memory.
void blame_addresses(const Ledger& ledger, std::size_t most, const OutOfMemory::Figures& figures) {
  const std::string shortage = find_address_shortage(ledger.source(), ledger.traits, most);
  if (shortage.empty()) return;
  throw OutOfMemory("out of addresses for a max_bytes of " + describe_bytes(most) + ": " + shortage,
                    figures);
}

}  // namespace

GrowingBlock PoolCore::allocate_growing(std::size_t bytes, std::optional<std::size_t> most,
                                        const Origin& given) {
  if (!stock_.ledger.traits.virtual_memory) {
    throw std::invalid_argument("the pool on " + describe() + " has no pages to grow by");
  }
  release_dropped();
  std::shared_ptr<ArenaState> arena = create_arena();
  Origin origin = given;
  if (is_watching(Watcher::call_sites)) origin.site = find_site();
  require_capacity(bytes, origin);
  PagedHeap& heap = [&]() -> PagedHeap& {
    const Guard guard(*this);
    return arena->eager.open_growing_heap(bytes, most, stock_.limit);
  }();
  void* pointer = nullptr;
  try {
    pointer = grow({bytes, {whole_pages(heap, bytes)}, arena->eager, false, origin, &heap});
  } catch (const OutOfMemory& error) {
    if (most) blame_addresses(stock_.ledger, std::min(*most, capacity()), error.figures());
    throw;
  }
  note_size(reinterpret_cast<Address>(pointer), bytes, origin, true);
  // The region stays as it is while the block lives.
  const std::size_t addresses = heap.table().regions().front()->size;
  return {pointer, most.value_or(std::min(addresses, capacity())), std::move(arena)};
}

void PoolCore::release_dropped() noexcept {
  if (backend_.is_lost()) return;
  try {
    const Guard guard(*this);
    const Order order = stock_.begin_search();
    stock_.arenas.visit_ownerless([&](const ArenaState& arena) {
      arena.eager.for_each_heap([&](Heap& heap) { heap.release_idle(heap.reserved(), order); });
    });
  } catch (const std::exception&) {
    // What is left goes with a later call, or a trim.
  }
}

void PoolCore::resize(void* pointer, std::size_t bytes, std::size_t keep_bytes,
                      const std::function<void()>& finish_work) {
  const auto address = reinterpret_cast<Address>(pointer);
  Origin origin;
  Block& block = [&]() -> Block& {
    const Guard guard(*this, "resize");
    Block* found = large_blocks_.find(address).block;
    if (found == nullptr) reject("resize", address);
    origin = found->origin;
    return *found;
  }();
  check_unpaused(pointer, block.size);
  require_capacity(bytes, origin);
  auto& heap = static_cast<PagedHeap&>(*block.region->heap);
  const std::size_t size = whole_pages(heap, std::max(bytes, keep_bytes));
  if (size > block.size) {
    grow({bytes - block.requested, {size}, stock_.main, false, origin, &heap, &block});
  } else {
    if (size < block.size) finish_work();
    const bool shrinks = size < block.size && finish_uses(block);
    const Guard guard(*this);
    check_unpaused(pointer, block.size);  // Another thread may have paused it meanwhile.
    if (shrinks) heap.shrink(block, size, stock_.begin_search());
    live_.remove_large(std::exchange(block.requested, bytes));
    live_.add_large(bytes);
  }
  note_size(address, bytes, origin, false);
}

void PoolCore::require_capacity(std::size_t bytes, const Origin& origin) try {
  if (bytes > capacity()) fail(bytes, kDefaultAlignment);
} catch (const OutOfMemory& error) {
  note_failure(bytes, origin, error);
  throw;
}

void* PoolCore::grow(const Request& request) try {
  return allocate_slowly(request, Caller(lanes_.host()));
} catch (const OutOfMemory& error) {
  note_failure(request.bytes, request.origin, error);
  throw;
}

void* PoolCore::try_grow(const Request& request, const Caller& caller) {
  // The out-of-memory callback, or another thread, may have paused it meanwhile.
  if (const Block* grown = request.grown) {
    check_unpaused(reinterpret_cast<const void*>(grown->address), grown->size);
  }
  const std::size_t live_after = live_.estimate() + request.bytes;
  stock_.budget.expect_live(live_after);
  large_blocks_.reserve_one();
  Block* block = stock_.grow(*request.growing, request.grown, request.extent.size,
                             stock_.begin_search(caller));
  if (block == nullptr) return nullptr;
  stock_.budget.note_live(live_after);
  if (request.grown == nullptr) {
    block->requested = 0;
    block->origin = request.origin;
    large_blocks_.insert(*block);
    ++large_allocations_;
  }
  block->requested += request.bytes;
  live_.add_large(request.bytes);
  return reinterpret_cast<void*>(block->address);
}

bool PoolCore::finish_uses(const Block& block) {
  Events events;
  {
    const Guard guard(*this);
    if (!block.uses) return true;
    const Order order = stock_.begin_search();
    for (Stamp use : *block.uses) {
      if (use.tick == kTickAtFree) use.tick = use.timeline->latest_tick(true);
      if (order.is_over(use)) continue;
      auto event = use.timeline->lend_fence(use.tick).event;
      if (event && event->can_be_awaited()) {
        events.push_back(std::move(event));
      } else if (!is_known_over(use)) {
        return false;
      }
    }
  }
  for (const auto& event : events) event->synchronize();
  return true;
}

}  // namespace memlane::detail
