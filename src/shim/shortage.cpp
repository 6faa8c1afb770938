#include "shim/shortage.hpp"

#include <algorithm>
#include <exception>

#include "pool/pool_core.hpp"
#include "pool/registry.hpp"
#include "shim/block_cache.hpp"
#include "shim/captures.hpp"
#include "shim/page_cache.hpp"
#include "shim/process.hpp"

namespace memlane::detail::shim {
namespace {

/// A device is nearly full with less than this share free.
constexpr std::size_t kCapacityPerHeadroom = 16;
/// Asking the driver what is free costs more than a small allocation.
constexpr std::size_t kGrowthPerQuestion = 32 * kMiB;

template <typename Wanted>
void empty_gpu_pools(Emptier emptier, Wanted wanted) {
  for_each_pool([&](PoolCore& pool) {
    try {
      if (pool.state.backend.type() == DeviceType::cuda && wanted(pool)) {
        pool.reclaimer.release_all(emptier);
      }
    } catch (const std::exception&) {
      // The pool's own users hear of a failed device. This caller gets the driver's answer.
    }
  });
}

/// Takes from the frameworks' caches with memory to spare. Only the shim may do that, since it sees
/// every graph and context that could still use them.
constexpr Emptier kHandover{.takes_from_others = true, .spares = [](StreamId handle) {
                              return has_created_contexts.load() || was_ever_captured(handle);
                            }};

bool needs_withheld(PoolState& pool, std::size_t bytes) {
  const PoolLock lock(pool);
  if (pool.heaps.withheld < kLeastHandedOver) return false;
  std::size_t freed_by_wait = 0;
  for (StreamContext& context : pool.contexts.all()) {
    if (!context.is_spared(kHandover)) freed_by_wait += context.withheld;
  }
  const std::size_t reserved = pool.heaps.account.reserved;
  const std::size_t idle =
      reserved - std::min(reserved, pool.live.estimate() + pool.heaps.withheld);
  return freed_by_wait >= kLeastHandedOver && idle < bytes;
}

}  // namespace

void give_back_caches() {
  for (const ProgramContext* context : live_contexts()) {
    release_idle_pages(context->device);
    release_idle_blocks(context->device_ledger);
    release_idle_blocks(context->pinned_ledger);
  }
}

void give_back_everything() {
  give_back_caches();
  empty_gpu_pools(kFromAllFrameworks, [](PoolCore& /*pool*/) { return true; });
}

bool keep_headroom(ProgramContext& context, std::size_t growth) {
  const auto headroom = static_cast<std::int64_t>(context.capacity / kCapacityPerHeadroom);
  if (growth != 0) {
    context.free_bytes -= static_cast<std::int64_t>(growth);
    context.bytes_since_asked += growth;
  }
  const bool is_due = context.bytes_since_asked.load() >= kGrowthPerQuestion;
  if (!is_due && (growth != 0 || context.free_bytes.load() >= headroom)) return true;
  std::size_t free = 0;
  std::size_t total = 0;
  if (calls().cuMemGetInfo(&free, &total) != CUDA_SUCCESS) return false;
  context.free_bytes.store(static_cast<std::int64_t>(free));
  context.bytes_since_asked.store(0);
  if (static_cast<std::int64_t>(free) >= headroom) return true;
  release_idle_pages(context.device);
  release_idle_blocks(context.device_ledger);
  return false;
}

void make_room_beside_pools(int device) {
  empty_gpu_pools(kHandover, [&](PoolCore& pool) {
    if (pool.state.backend.index() != device || pool.state.settings.kind != MemoryKind::device) {
      return false;
    }
    const PoolStats stats = pool.reports.stats();
    return stats.reserved_bytes >= 2 * stats.live_bytes + kLeastHandedOver;
  });
}

void free_withheld(PoolCore& pool, std::size_t bytes) noexcept {
  if (!pool.state.serves_frameworks.load() || is_any_capture_open()) return;
  try {
    if (needs_withheld(pool.state, bytes)) pool.reclaimer.pass_barrier(kHandover);
  } catch (const std::exception&) {
    // The pool grows instead, and the program hears of a failed device at its next call.
  }
}

std::uint64_t growths_of(PoolCore& pool) noexcept { return pool.state.heaps.account.growths.get(); }

Ledger* current_device_ledger() {
  CUdevice device = 0;
  if (calls().cuCtxGetDevice(&device) != CUDA_SUCCESS || device >= Ledger::kMostDevices) {
    return nullptr;
  }
  return &Ledger::of(device, MemoryKind::device);
}

CUresult get_memory_info(Real<std::size_t*, std::size_t*> real, std::size_t* free,
                         std::size_t* total) {
  const CUresult result = real(free, total);
  Ledger* ledger = result == CUDA_SUCCESS && free != nullptr ? current_device_ledger() : nullptr;
  if (ledger == nullptr) return result;
  watch_forks();
  const std::size_t idle = idle_block_bytes(*ledger) + idle_page_bytes(ledger->device());
  *free = std::min({*free + idle, total != nullptr ? *total : SIZE_MAX, ledger->room()});
  return result;
}

}  // namespace memlane::detail::shim
