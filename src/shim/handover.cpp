#include "shim/handover.hpp"

#include <algorithm>
#include <atomic>
#include <exception>

#include "origin/site.hpp"
#include "pool/pool_core.hpp"
#include "shim/captures.hpp"
#include "shim/process.hpp"
#include "shim/shortage.hpp"

namespace memlane::detail::shim {
namespace {

constinit std::atomic<bool> have_handovers_ended{false};

constexpr Emptier kHandover{.takes_from_others = true, .unless = &have_handovers_ended};

/// JAX launches a graph only on arrays that are alive.
bool is_called_by_jax() {
  const SiteId caller = jax_allocator().empty() ? 0 : find_native_site();
  return caller != 0 && site_with(caller).file.find("/xla_cuda_plugin.so+") != std::string::npos;
}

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

void end_handovers() noexcept { have_handovers_ended.store(true); }

void note_graph() {
  if (!have_handovers_ended.load() && !is_called_by_jax()) end_handovers();
}

void make_room_beside_pools(int device) {
  empty_gpu_pools(kHandover, [&](PoolCore& pool) {
    if (!holds_memory_of(pool, device)) return false;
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

}  // namespace memlane::detail::shim
