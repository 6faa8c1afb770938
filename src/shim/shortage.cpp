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

void for_each_gpu_pool(const std::function<void(PoolCore&)>& visit) {
  for_each_pool([&](PoolCore& pool) {
    try {
      if (pool.state.backend.type() == DeviceType::cuda) visit(pool);
    } catch (const std::exception&) {
      // The pool's own users hear of a failed device. This caller gets the driver's answer.
    }
  });
}

}  // namespace

void give_back_caches() {
  for (const ProgramContext* context : live_contexts()) {
    release_idle_pages(context->device);
    release_idle_blocks(context->device_ledger);
    release_idle_blocks(context->pinned_ledger);
  }
}

void empty_gpu_pools(Emptier emptier, const std::function<bool(PoolCore&)>& wanted) {
  for_each_gpu_pool([&](PoolCore& pool) {
    if (wanted(pool)) pool.reclaimer.release_all(emptier);
  });
}

bool holds_memory_of(const PoolCore& pool, int device) noexcept {
  return pool.state.backend.index() == device && pool.state.settings.kind == MemoryKind::device;
}

void give_back_idle() {
  give_back_caches();
  empty_gpu_pools({}, [](PoolCore& /*pool*/) { return true; });
}

bool take_from_frameworks(Need need) {
  CUdevice current = Need::kCurrentDevice;
  static_cast<void>(calls().cuCtxGetDevice(&current));
  const CUdevice device = need.place == Need::kCurrentDevice ? current : need.place;
  const auto is_there = [&](PoolCore& pool) {
    return pool.state.serves_frameworks.load() && holds_memory_of(pool, device);
  };
  std::size_t cached = 0;
  std::size_t room = 0;
  for_each_gpu_pool([&](PoolCore& pool) {
    if (!is_there(pool)) return;
    room = pool.state.heaps.account.available();
    cached += pool.reclaimer.releasable_after_barrier(kFromAllFrameworks);
  });
  if (cached == 0) return false;
  // What a pool finds available lies within the limit, which does not bind every call.
  if (std::size_t total = 0; (!need.is_limited || settings().spills) && device == current) {
    static_cast<void>(calls().cuMemGetInfo(&room, &total));
  }
  if (need.least_bytes > room + cached) return false;
  empty_gpu_pools(kFromAllFrameworks, is_there);
  return true;
}

CUresult needing_memory(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f) {
  return with_cache_given_back({}, [&] { return real(a, b, c, d, e, f); });
}

CUresult needing_bytes(Untyped real, Word a, Word bytes, Word c, Word d, Word e, Word f) {
  return with_cache_given_back({bytes}, [&] { return real(a, bytes, c, d, e, f); });
}

CUresult needing_host_memory(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f) {
  return with_cache_given_back({.place = Need::kHost}, [&] { return real(a, b, c, d, e, f); });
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
