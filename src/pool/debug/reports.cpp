#include "pool/debug/reports.hpp"

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "base/message.hpp"
#include "device/address_space.hpp"
#include "origin/site.hpp"
#include "pool/unused_memory.hpp"

namespace memlane::detail {
namespace {

constexpr std::size_t kHoldersInError = 3;
constexpr std::size_t kHoldersInLeakReport = 20;
/// Small blocks can be very many, so the error passes over them when they are under this share.
constexpr std::size_t kLivePerSmallByte = 16;
/// Above this the error only sums them: the walk holds the pool's lock, for about 0.3 us a block.
constexpr std::size_t kMostBlocksWalked = 50'000;

}  // namespace

PoolStats Reports::stats() {
  pool_.backend.require_usable("stats");
  const GuardedBlocks::Totals guarded =
      guarded_ != nullptr ? guarded_->blocks().totals() : GuardedBlocks::Totals{};
  const PoolLock lock(pool_);
  pool_.live.gather();
  PoolStats stats = pool_.count();
  stats.live_bytes += guarded.live_bytes - std::min(stats.live_bytes, guarded.region_bytes);
  stats.live_blocks += guarded.live_blocks - std::min(stats.live_blocks, guarded.pooled_regions);
  return stats;
}

Reservations Reports::reservations() {
  const PoolLock lock(pool_, "stats");
  const MemoryAccount& account = pool_.heaps.account;
  return {account.held(), account.peak_reserved, account.ever_reserved};
}

std::optional<std::size_t> Reports::limit() {
  const PoolLock lock(pool_, "limit");
  return pool_.heaps.limit;
}

std::size_t Reports::reserved_by(const ArenaState& arena) {
  const PoolLock lock(pool_, "Arena::reserved_bytes");
  return arena.reserved() - arena.eager.evicted() - arena.graphs.evicted();
}

void Reports::reset_peaks() {
  const PoolLock lock(pool_, "reset_peaks");
  pool_.heaps.budget.note_peak(pool_.live.peak());
  pool_.live.reset_peak();
  if (pool_.heaps.spill) pool_.heaps.spill->peak_bytes = pool_.heaps.spill->bytes();
  pool_.heaps.account.peak_reserved = pool_.heaps.account.held();
}

bool Reports::with_block(const void* pointer,
                         const std::function<void(Origin&, std::size_t)>& visit) {
  if (pool_.backend.is_lost()) return false;
  const auto address = reinterpret_cast<Address>(pointer);
  return (guarded_ != nullptr && guarded_->blocks().with_block(address, visit)) ||
         pool_.with_block(address, [&](Block& block) { visit(block.origin, block.requested); });
}

void Reports::for_each_block(bool with_small, const BlockVisitor& visit) {
  const auto visit_block = [&](const Block& block) {
    if (guarded_ != nullptr && guarded_->is_region(block)) return;
    visit(block.address, block.requested, block.origin);
  };
  if (guarded_ != nullptr) guarded_->blocks().for_each_block(visit);
  const PoolLock lock(pool_);
  pool_.large_blocks.for_each(visit_block);
  for (const auto& [address, block] : pool_.external_blocks)
    visit(address, block.bytes, block.origin);
  if (!with_small) return;
  for (StreamContext& context : pool_.contexts.all()) {
    const std::lock_guard cache_guard(context.cache.lock());
    context.cache.for_each_live(visit_block);
  }
}

std::vector<Reports::Holding> Reports::holdings() {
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

std::vector<Allocation> Reports::snapshot() {
  pool_.backend.require_usable("snapshot");
  std::vector<Allocation> allocations;
  for (Holding& block : holdings()) {
    Allocation& allocation = allocations.emplace_back();
    allocation.pointer = reinterpret_cast<void*>(block.address);
    allocation.size_bytes = block.bytes;
    allocation.name = std::move(block.name);
    if (pool_.heaps.spill) {
      const PoolLock lock(pool_);
      const AddressRange part =
          pool_.heaps.spill->on_host({block.address, block.address + block.bytes});
      allocation.spilled_bytes = part.end - part.begin;
    }
    if (block.scope != 0) allocation.scope = scope_with(block.scope).path();
    for (SiteId site = block.site; site != 0; site = site_with(site).caller) {
      allocation.call_stack.push_back(site_with(site).describe());
    }
  }
  return allocations;
}

std::vector<AddressRange> Reports::mapped() {
  std::vector<AddressRange> ranges;
  const PoolLock lock(pool_, "snapshot");
  pool_.heaps.for_each_heap([&](const Heap& heap) { heap.list_mapped(ranges); });
  if (pool_.heaps.spill) pool_.heaps.spill->add_mapped(ranges);
  return ranges;
}

UsageByOrigin Reports::holders(bool with_small) {
  UsageByOrigin sums;
  for_each_block(with_small, [&](Address /*address*/, std::size_t bytes, const Origin& origin) {
    sums.add(bytes, origin);
  });
  return sums;
}

OutOfMemory Reports::out_of_memory(std::size_t bytes, std::size_t alignment,
                                   const Framework* framework) {
  const PoolStats totals = stats();
  OutOfMemory::Figures figures{.requested_bytes = bytes,
                               .live_bytes = totals.live_bytes,
                               .free_bytes = pool_.heaps.account.available()};
  {
    const PoolLock lock(pool_);
    figures.reserved_bytes = pool_.heaps.account.reserved;
    ++pool_.failed_allocations;
    figures.limit = pool_.limit_for(framework);
    figures.largest_request_bytes =
        largest_request(pool_.heaps, figures.free_bytes, pool_.common_limit(), alignment, framework,
                        pool_.heaps.begin_search());
  }
  const MemoryTraits& traits = pool_.heaps.account.traits;
  if (guarded_ != nullptr) {
    const std::size_t zones = pool_.settings.guard == GuardMode::strict
                                  ? traits.granularity
                                  : 2 * GuardedBlocks::kRedZone + kDefaultAlignment;
    figures.largest_request_bytes -= std::min(figures.largest_request_bytes, zones);
  }
  if (traits.bounded) {
    figures.outside_bytes =
        traits.capacity - std::min(traits.capacity, figures.free_bytes + figures.reserved_bytes);
  }

  const std::string shortage =
      bytes <= figures.largest_request_bytes
          ? find_address_shortage(pool_.heaps.account.source(), traits, bytes)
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
  if (pool_.settings.spill && !pool_.heaps.spill)
    message += " This driver cannot spill to the host.";
  if (pool_.heaps.spill) {
    const std::optional<std::size_t> most = pool_.heaps.spill->limit;
    const std::size_t held = totals.spilled_bytes + pool_.heaps.spill->paused_bytes;
    message += " Spilling holds " + round_bytes(held) + " of the host's memory, " +
               (most ? "under a spill limit of " + round_bytes(*most) + "."
                     : "and leaves a tenth of it free.");
  } else if (framework != nullptr && traits.bounded && !pool_.settings.spill) {
    message += " With `memlane run --spill`, what does not fit goes to the host.";
  }
  if (traits.bounded) {
    message += " Outside this pool, other pools, libraries and processes hold " +
               round_bytes(figures.outside_bytes) + " of the device.";
  }
  const std::size_t small = figures.live_bytes - std::min(figures.live_bytes, pool_.live.large());
  const bool small_matter = small >= figures.live_bytes / kLivePerSmallByte;
  const bool are_few = totals.live_blocks <= kMostBlocksWalked;
  UsageByOrigin sums = holders(small_matter && are_few);
  if (small_matter && !are_few) sums.add_rest(totals.live_bytes, totals.live_blocks);
  const char* separator = " Largest holders: ";
  for (const std::string& holder : sums.describe(kHoldersInError)) {
    message.append(std::exchange(separator, "; ")).append(holder);
  }
  return {message, figures};
}

void Reports::fail(std::size_t bytes, std::size_t alignment, const Origin& origin) {
  throw out_of_memory(bytes, alignment,
                      origin.owner != nullptr ? origin.owner->framework : nullptr);
}

void Reports::report_leaks() noexcept {
  if (!pool_.settings.report_leaks || pool_.backend.is_lost() || has_reported_leaks_.exchange(true))
    return;
  try {
    const PoolStats figures = stats();
    if (figures.live_blocks == 0) return;
    std::string report = "memlane: " + describe_blocks(figures.live_bytes, figures.live_blocks) +
                         " never freed on " + pool_.describe() + ":\n";
    const UsageByOrigin sums = holders(true);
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
