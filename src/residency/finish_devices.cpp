#include "residency/finish_devices.hpp"

#include <memory>

#include "base/backoff.hpp"
#include "device/cpu/cpu_backend.hpp"
#include "device/cpu/work_queue.hpp"
#include "device/gpu.hpp"
#include "device/gpus.hpp"
#include "pool/transfer_calls.hpp"
#include "sync/custody.hpp"

namespace memlane::detail {
namespace {

/// Another GPU may be copying from a GPU's memory, or reading it as a peer.
template <typename Visit>
void for_each_gpu_near(const PoolState& pool, Visit visit) {
  for (int index = 0; !pool.is_cpu && index != count_gpus().count; ++index) {
    if (Backend& backend = gpu_backend(index); Gpu::of(backend)->is_in_use()) visit(backend);
  }
}

}  // namespace

bool may_wait_for_device() noexcept {
  return !WorkQueue::on_a_worker() && !TransferCall::is_on_this_thread();
}

void finish_devices(const PoolState& pool, Reclaimer& reclaimer,
                    const std::function<void()>& before_gpus) {
  const Barrier barrier = reclaimer.begin_barrier(kFromAllFrameworks);
  finish_cpu_streams();  // A GPU's tasks run on them too.
  if (before_gpus && !pool.is_cpu) before_gpus();
  for_each_gpu_near(pool, [](Backend& gpu) { gpu.drain(); });
  reclaimer.end_barrier(barrier);
}

bool devices_finish_within(const PoolState& pool, std::chrono::milliseconds longest) {
  auto token = std::make_shared<char>();
  const std::weak_ptr<char> held = token;
  const auto hold = [&](Backend& backend) {
    release_after_drain(std::make_unique<Custody>(token), backend);
  };
  hold(cpu_backend());
  for_each_gpu_near(pool, hold);
  token.reset();
  const auto end = std::chrono::steady_clock::now() + longest;
  poll_until([&] { return held.expired() || std::chrono::steady_clock::now() > end; });
  return held.expired();
}

}  // namespace memlane::detail
