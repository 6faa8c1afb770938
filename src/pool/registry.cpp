#include "pool/registry.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "pool/debug/diagnostics.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail {
namespace {

/// No pool is called while `lock` is held.
class Registry final : private ForkParticipant {
 public:
  static Registry& instance() {
    static constinit Immortal<Registry> registry;
    return registry.get([] { return new Registry; });
  }
  /// Null if there is no memory to make it, and so no pool either.
  static Registry* existing() noexcept {
    try {
      return &instance();
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  SpinLock lock;
  std::map<std::uint64_t, std::weak_ptr<PoolCore>> owned;  ///< In the order of their making.
  std::uint64_t pools_opened = 0;
  PoolCore* ownerless = nullptr;  ///< Linked by `next_ownerless`.

 private:
  void before_fork() noexcept override { lock.lock(); }
  void after_fork(bool /*in_child*/) noexcept override { lock.unlock(); }

  ForkRegistration registration_{*this, ForkRank::pool_registry};
};

void retire(Registry& registry, PoolCore* pool, bool may_wait) noexcept {
  if (pool->wind_down(may_wait)) {
    delete pool;
    return;
  }
  const std::lock_guard guard(registry.lock);
  pool->next_ownerless = std::exchange(registry.ownerless, pool);
}

}  // namespace

std::shared_ptr<PoolCore> open_pool(const Device& device, PoolOptions options,
                                    std::shared_ptr<MemorySource> source) {
  Access::backend(device).require_usable("Pool");
  read_diagnostic_settings();
  Registry& registry = Registry::instance();
  reap_pools();
  std::shared_ptr<PoolCore> pool(new PoolCore(device, std::move(options), std::move(source)),
                                 [&registry](PoolCore* last) { retire(registry, last, true); });
  pool->streams.observe_during(pool);
  const std::lock_guard guard(registry.lock);
  std::erase_if(registry.owned, [](const auto& entry) { return entry.second.expired(); });
  registry.owned.emplace(++registry.pools_opened, pool);
  return pool;
}

void reap_pools() noexcept {
  Registry* registry = Registry::existing();
  if (registry == nullptr) return;
  PoolCore* pool = [&] {
    const std::lock_guard guard(registry->lock);
    return std::exchange(registry->ownerless, nullptr);
  }();
  while (pool != nullptr) retire(*registry, std::exchange(pool, pool->next_ownerless), false);
}

void for_each_pool(const std::function<void(PoolCore&)>& visit) {
  Registry* registry = Registry::existing();
  for (std::uint64_t last = 0; registry != nullptr;) {
    std::shared_ptr<PoolCore> pool;
    {
      const std::lock_guard guard(registry->lock);
      const auto next = registry->owned.upper_bound(last);
      if (next == registry->owned.end()) return;
      last = next->first;
      pool = next->second.lock();
    }
    if (pool) visit(*pool);
  }
}

void for_each_pool_beside(const PoolState& pool, const std::function<void(Reclaimer&)>& visit) {
  reap_pools();
  for_each_pool([&](PoolCore& other) {
    const PoolState& state = other.state;
    if (&state != &pool && &state.backend == &pool.backend &&
        state.settings.kind == pool.settings.kind) {
      visit(other.reclaimer);
    }
  });
}

}  // namespace memlane::detail
