#include "pool/registry.hpp"

#include <mutex>
#include <utility>
#include <vector>

#include "pool/diagnostics.hpp"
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

  SpinLock lock;
  std::vector<std::weak_ptr<PoolCore>> owned;
  std::vector<PoolCore*> ownerless;

 private:
  void before_fork() noexcept override { lock.lock(); }
  void after_fork(bool /*in_child*/) noexcept override { lock.unlock(); }

  ForkRegistration registration_{*this, ForkRank::pool_registry};
};

void retire(PoolCore* pool, bool may_wait) noexcept {
  if (pool->wind_down(may_wait)) {
    delete pool;
    return;
  }
  try {
    Registry& registry = Registry::instance();
    const std::lock_guard guard(registry.lock);
    registry.ownerless.push_back(pool);
  } catch (const std::bad_alloc&) {
    // Leaking it is safe; freeing it is not.
  }
}

}  // namespace

std::shared_ptr<PoolCore> open_pool(const Device& device, PoolOptions options,
                                    std::shared_ptr<MemorySource> source) {
  Access::backend(device).require_usable("Pool");
  read_diagnostic_settings();
  reap_pools();
  std::shared_ptr<PoolCore> pool(new PoolCore(device, std::move(options), std::move(source)),
                                 [](PoolCore* last) { retire(last, true); });
  Registry& registry = Registry::instance();
  const std::lock_guard guard(registry.lock);
  std::erase_if(registry.owned, [](const auto& entry) { return entry.expired(); });
  registry.owned.push_back(pool);
  return pool;
}

void reap_pools() noexcept {
  std::vector<PoolCore*> ownerless;
  try {
    Registry& registry = Registry::instance();
    const std::lock_guard guard(registry.lock);
    ownerless.swap(registry.ownerless);
  } catch (const std::bad_alloc&) {
    return;
  }
  for (PoolCore* pool : ownerless) retire(pool, false);
}

void for_each_pool(const std::function<void(PoolCore&)>& visit) {
  std::vector<std::weak_ptr<PoolCore>> owned;
  {
    Registry& registry = Registry::instance();
    const std::lock_guard guard(registry.lock);
    owned = registry.owned;
  }
  for (const auto& entry : owned) {
    if (const std::shared_ptr<PoolCore> pool = entry.lock()) visit(*pool);
  }
}

void trim_pools_beside(const PoolCore& pool) {
  reap_pools();
  for_each_pool([&](PoolCore& other) {
    if (&other != &pool && &other.backend() == &pool.backend() && other.kind() == pool.kind()) {
      other.trim(0);
    }
  });
}

}  // namespace memlane::detail
