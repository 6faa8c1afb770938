#include "pool/pool_state.hpp"

#include <algorithm>
#include <utility>

#include <memlane/error.hpp>

#include "base/invariant.hpp"
#include "base/message.hpp"
#include "device/access.hpp"

namespace memlane::detail {

PoolState::PoolState(const Device& device, const PoolOptions& options,
                     std::shared_ptr<MemorySource> source)
    : backend(Access::backend(device)),
      settings(device, options),
      is_cpu(device.type() == DeviceType::cpu),
      own_source(std::move(source)),
      default_stream(device.default_stream()),
      heaps(own_source ? *own_source : backend.memory(settings.kind), settings, contexts,
            large_hint) {}

std::string PoolState::describe() const {
  return settings.kind == (is_cpu ? MemoryKind::host : MemoryKind::device)
             ? backend.name()
             : backend.name() + " (" + to_string(settings.kind) + " memory)";
}

void PoolState::reject_pointer(const char* operation, Address address) const {
  throw InvalidPointer(std::string(operation) + ": " +
                       describe_pointer(reinterpret_cast<const void*>(address)) +
                       " is not the start of a live block of this pool on " + describe() +
                       ": it was already freed, points inside a block, or comes from elsewhere");
}

PoolStats PoolState::count() {
  const MemoryAccount& account = heaps.account;
  PoolStats stats{.live_bytes = live.large(),
                  .reserved_bytes = account.held(),
                  .peak_reserved_bytes = account.peak_reserved,
                  .page_moves = account.page_moves,
                  .driver_calls = account.driver_calls,
                  .live_blocks = large_blocks.size() + external_blocks.size(),
                  .allocations = large_allocations,
                  .failed_allocations = failed_allocations,
                  .stream_waits = heaps.stream_waits,
                  .host_waits = host_waits,
                  .paused_bytes = account.evicted};
  if (heaps.spill) {
    stats.driver_calls += heaps.spill->account.driver_calls;
    stats.paused_bytes -= heaps.spill->evicted_bytes;
    stats.spilled_bytes = heaps.spill->bytes();
    stats.peak_spilled_bytes = heaps.spill->peak_bytes;
    stats.fetched_bytes = heaps.spill->fetched_bytes;
    stats.spills = heaps.spill->blocks;
  }
  for (StreamContext& context : contexts.all()) {
    const std::lock_guard cache_lock(context.cache.lock());
    stats.live_bytes += context.cache.live_bytes();
    stats.live_blocks += context.cache.live_blocks();
    stats.allocations += context.cache.allocations();
    stats.events_recorded += context.timeline.events_recorded();
  }
  stats.peak_live_bytes = std::max(live.peak(), stats.live_bytes);
  return stats;
}

std::optional<std::size_t> PoolState::limit_for(const Framework* framework) const noexcept {
  if (framework == nullptr || !framework->has_quota()) return common_limit();
  const std::size_t all = heaps.account.reserved;
  const std::size_t others = all - std::min(all, heaps.held_by(*framework));
  const std::size_t quota = std::min(framework->quota.load(), SIZE_MAX - others);
  return std::min(quota + others, common_limit().value_or(SIZE_MAX));
}

bool PoolState::exceeds_limits(const Framework* framework, std::size_t bytes,
                               std::size_t live_bytes) const noexcept {
  return exceeds(common_limit(), live_bytes + bytes) ||
         (framework != nullptr && framework->has_quota() &&
          exceeds(framework->quota.load(), framework->live_bytes() + bytes));
}

std::optional<std::size_t> PoolState::common_limit() const noexcept {
  if (!heaps.spill || !heaps.spill->ceiling) return heaps.limit;
  return std::min(*heaps.spill->ceiling, heaps.limit.value_or(SIZE_MAX));
}

void PoolState::validate() {
  heaps.validate();
  std::size_t bytes = 0;
  large_blocks.for_each([&](const Block& block) {
    require_invariant(block.state == BlockState::taken && block.requested <= block.size,
                      "a live block is taken, and holds its request");
    bytes += block.requested;
  });
  for (const auto& [address, block] : external_blocks) bytes += block.bytes;
  // Strict guard mode has pages of its own.
  require_invariant(bytes == live.large() || settings.guard == GuardMode::strict,
                    "the large live blocks add up to their count");
}

void PoolLock::unlock_and_discard() noexcept {
  MemoryAccount& account = pool_.heaps.account;
  Discards discards = std::exchange(account.discards, {});
  const int frees_memory = std::exchange(account.has_discarded_memory, false) ? 1 : 0;
  pool_.unlocked_driver_work += frees_memory;
  pool_.mutex.unlock();
  discards.clear();
  pool_.unlocked_driver_work -= frees_memory;
}

}  // namespace memlane::detail
