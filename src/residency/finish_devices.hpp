#pragma once

#include <chrono>
#include <functional>

#include "pool/reclaimer.hpp"

namespace memlane::detail {

/// False if the device may be waiting for this very thread.
[[nodiscard]] bool may_wait_for_device() noexcept;

/// Waits for all work that could use the pool's memory, so that a live block's pages can change.
/// `before_gpus` is called between the CPU's streams and the GPUs, and may throw. No lock is held.
void finish_devices(const PoolState& pool, Reclaimer& reclaimer,
                    const std::function<void()>& before_gpus = nullptr);

/// Whether the work that is queued on those devices ends in time. It may not, if it waits for
/// something that the caller has yet to do.
[[nodiscard]] bool devices_finish_within(const PoolState& pool, std::chrono::milliseconds longest);

}  // namespace memlane::detail
