#include "pool/inventory.hpp"

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "device/address_space.hpp"
#include "device/message.hpp"
#include "origin/site.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail {
namespace {

constexpr std::size_t kHoldersInError = 3;
constexpr std::size_t kHoldersInLeakReport = 20;
/// Small blocks can be very many, so the error passes over them when they are under this share.
constexpr std::size_t kLivePerSmallByte = 16;
/// Above this the error only sums them: the walk holds the pool's lock, for about 0.3 us a block.
constexpr std::size_t kMostBlocksWalked = 50'000;

}  // namespace

void Inventory::for_each_block(bool with_small, const BlockVisitor& visit) {
  const auto visit_block = [&](const Block& block) {
    if (block.origin.name != &pool_.plot_name_) visit(block.address, block.requested, block.origin);
  };
  if (pool_.sentry_) pool_.sentry_->for_each_block(visit);
  const PoolCore::Guard guard(pool_);
  pool_.large_blocks_.for_each(visit_block);
  for (const auto& [address, block] : pool_.outside_) visit(address, block.bytes, block.origin);
  if (!with_small) return;
  for (Lane& lane : pool_.lanes_.all()) {
    const std::lock_guard cache_guard(lane.cache.lock());
    lane.cache.for_each_live(visit_block);
  }
}

std::vector<Inventory::Holding> Inventory::holdings() {
  std::vector<Holding> blocks;
  for_each_block(true, [&](Address address, std::size_t bytes, const Origin& origin) {
    blocks.push_back({address, bytes, origin.scope, origin.site,
                      std::string(origin.name_or_empty()), origin.owner});
  });
  std::ranges::sort(blocks, [](const Holding& left, const Holding& right) {
    return left.bytes != right.bytes ? left.bytes > right.bytes : left.address < right.address;
  });
  return blocks;
}

std::vector<Allocation> Inventory::snapshot() {
  pool_.backend_.require_usable("snapshot");
  std::vector<Allocation> allocations;
  for (Holding& block : holdings()) {
    Allocation& allocation = allocations.emplace_back();
    allocation.pointer = reinterpret_cast<void*>(block.address);
    allocation.size_bytes = block.bytes;
    allocation.name = std::move(block.name);
    if (block.scope != 0) allocation.scope = scope_with(block.scope).path();
    for (SiteId site = block.site; site != 0; site = site_with(site).caller) {
      allocation.call_stack.push_back(site_with(site).describe());
    }
  }
  return allocations;
}

std::vector<Interval> Inventory::mapped() {
  std::vector<Interval> ranges;
  const auto list = [&](const Heap& heap) { heap.list_mapped(ranges); };
  const PoolCore::Guard guard(pool_, "snapshot");
  const Stock& stock = pool_.stock_;
  stock.main.for_each_heap(list);
  if (stock.spill) stock.spill->space.for_each_heap(list);
  for (const ArenaState& arena : stock.arenas.all()) {
    arena.eager.for_each_heap(list);
    arena.graphs.for_each_heap(list);
  }
  return ranges;
}

void Inventory::for_each_paused(const BlockVisitor& visit) {
  if (!is_anything_paused()) return;
  for (const Address address : pool_.pauses_.blocks()) {
    pool_.with_block(
        address, [&](const Block& block) { visit(block.address, block.requested, block.origin); });
  }
}

std::vector<Interval> Inventory::small_segments() {
  const PoolCore::Guard guard(pool_, "snapshot");
  return pool_.stock_.segments();
}

std::size_t Inventory::small_segment_bytes() {
  const PoolCore::Guard guard(pool_, "stats");
  return pool_.stock_.segment_bytes();
}

Holders Inventory::holders(bool with_small) {
  Holders sums;
  for_each_block(with_small, [&](Address /*address*/, std::size_t bytes, const Origin& origin) {
    sums.add(bytes, origin);
  });
  return sums;
}

OutOfMemory Inventory::out_of_memory(std::size_t bytes, std::size_t alignment) {
  const PoolStats totals = pool_.stats();
  OutOfMemory::Figures figures{.requested_bytes = bytes,
                               .live_bytes = totals.live_bytes,
                               .free_bytes = pool_.stock_.ledger.available()};
  {
    const PoolCore::Guard guard(pool_);
    figures.reserved_bytes = pool_.stock_.ledger.reserved;
    figures.limit = pool_.stock_.limit;
    figures.largest_request_bytes =
        pool_.stock_.largest_request(figures.free_bytes, pool_.stock_.begin_search());
  }
  const MemoryTraits& traits = pool_.stock_.ledger.traits;
  if (pool_.sentry_) {
    const std::size_t zones = pool_.settings_.guard == GuardMode::strict
                                  ? traits.granularity
                                  : 2 * Sentry::kRedZone + kDefaultAlignment;
    figures.largest_request_bytes -= std::min(figures.largest_request_bytes, zones);
  }
  if (traits.bounded) {
    figures.outside_bytes =
        traits.capacity - std::min(traits.capacity, figures.free_bytes + figures.reserved_bytes);
  }

  const std::string shortage =
      bytes <= figures.largest_request_bytes
          ? find_address_shortage(pool_.stock_.ledger.source(), traits, bytes)
          : "";
  if (traits.takes_addresses) {
    figures.largest_request_bytes = std::min(figures.largest_request_bytes, largest_addressable());
  }
  if (!shortage.empty()) {
    if (bytes <= figures.largest_request_bytes) figures.largest_request_bytes = 0;
    return {"allocate: out of addresses on " + pool_.describe() + ": requested " +
                describe_bytes(bytes) + ", but " + shortage + ".",
            figures};
  }

  const std::string aligned =
      alignment > kDefaultAlignment ? " aligned to " + std::to_string(alignment) : "";
  std::string message =
      "allocate: out of memory on " + pool_.describe() + ": requested " + describe_bytes(bytes) +
      aligned + "; live " + describe_bytes(figures.live_bytes) + ", reserved " +
      describe_bytes(figures.reserved_bytes) + ", free " + describe_bytes(figures.free_bytes) +
      ", " + (figures.limit ? "limit " + describe_bytes(*figures.limit) : "no limit") +
      ". The largest request that would succeed is " +
      describe_bytes(figures.largest_request_bytes) + ".";
  if (pool_.settings_.spill && !pool_.stock_.spill)
    message += " This driver cannot spill to the host.";
  if (traits.bounded) {
    message += " Outside this pool, other pools, libraries and processes hold " +
               round_bytes(figures.outside_bytes) + " of the device.";
  }
  const std::size_t small = figures.live_bytes - std::min(figures.live_bytes, pool_.live_.large());
  const bool small_matter = small >= figures.live_bytes / kLivePerSmallByte;
  const bool are_few = totals.live_blocks <= kMostBlocksWalked;
  Holders sums = holders(small_matter && are_few);
  if (small_matter && !are_few) sums.add_rest(totals.live_bytes, totals.live_blocks);
  const char* separator = " Largest holders: ";
  for (const std::string& holder : sums.describe(kHoldersInError)) {
    message.append(std::exchange(separator, "; ")).append(holder);
  }
  return {message, figures};
}

void Inventory::report_leaks() noexcept {
  if (!pool_.settings_.report_leaks || pool_.backend_.is_lost() ||
      has_reported_leaks_.exchange(true))
    return;
  try {
    const PoolStats figures = pool_.stats();
    if (figures.live_blocks == 0) return;
    std::string report = "memlane: " + describe_blocks(figures.live_bytes, figures.live_blocks) +
                         " never freed on " + pool_.describe() + ":\n";
    const Holders sums = holders(true);
    for (const std::string& holder : sums.describe(kHoldersInLeakReport)) {
      report.append("  ").append(holder).append("\n");
    }
    if (sums.size() > kHoldersInLeakReport) {
      report += "  and " + std::to_string(sums.size() - kHoldersInLeakReport) + " more holders\n";
    }
    std::fputs(report.c_str(), stderr);
  } catch (...) {
    report_current_exception("the report of leaks");
  }
}

}  // namespace memlane::detail
