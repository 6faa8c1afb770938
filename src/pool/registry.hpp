// The pools of the process: those in use, and those that only a graph or pending work keeps alive.
#pragma once

#include <functional>
#include <memory>

#include <memlane/pool.hpp>

#include "device/memory_source.hpp"

namespace memlane::detail {

class Reclaimer;
struct PoolState;

/// When its last owner goes, the pool is destroyed as soon as its memory is known to be unused.
/// With a `source`, it takes its memory from there and not from the device.
[[nodiscard]] std::shared_ptr<PoolCore> open_pool(const Device& device, PoolOptions options,
                                                  std::shared_ptr<MemorySource> source = nullptr);

/// Destroys the ownerless pools that are no longer needed. No lock may be held.
void reap_pools() noexcept;

/// Visits the other pools of the same device and kind. No lock may be held.
void for_each_pool_beside(const PoolState& pool, const std::function<void(Reclaimer&)>& visit);

/// Visits the pools that have a handle, with no lock held. It needs no memory.
void for_each_pool(const std::function<void(PoolCore&)>& visit);

}  // namespace memlane::detail
