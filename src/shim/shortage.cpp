#include "shim/shortage.hpp"

#include <algorithm>
#include <exception>

#include "pool/pool_core.hpp"
#include "pool/registry.hpp"
#include "shim/block_cache.hpp"
#include "shim/page_cache.hpp"
#include "shim/process.hpp"

namespace memlane::detail::shim {
namespace {

/// A device is nearly full with less than this share free.
constexpr std::size_t kCapacityPerHeadroom = 16;
/// Asking the driver what is free costs more than a small allocation.
constexpr std::size_t kGrowthPerQuestion = 32 * kMiB;

}  // namespace

void give_back_caches() {
  for (const ProgramContext* context : live_contexts()) {
    release_idle_pages(context->device);
    release_idle_blocks(context->device_ledger);
    release_idle_blocks(context->pinned_ledger);
  }
}

void empty_gpu_pools(Emptier emptier, const std::function<bool(PoolCore&)>& wanted) {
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

void give_back_idle() {
  give_back_caches();
  empty_gpu_pools({}, [](PoolCore& /*pool*/) { return true; });
}

bool take_from_frameworks() {
  bool has_any = false;
  empty_gpu_pools(kFromAllFrameworks, [&](PoolCore& pool) {
    const bool has = pool.state.serves_frameworks.load();
    has_any = has_any || has;
    return has;
  });
  return has_any;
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
