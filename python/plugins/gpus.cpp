#include "gpus.hpp"

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>

#include <memlane/detail/peers.hpp>

namespace memlane::plugins {
namespace {

constinit std::array<std::atomic<const Pool*>, kMostGpus> pools{};
constinit std::mutex opening;

std::atomic<const Pool*>& slot_of(int index) { return pools.at(static_cast<std::size_t>(index)); }

}  // namespace

const Pool& pool_of(int index) {
  const Pool* pool = slot_of(index).load();
  return pool != nullptr ? *pool : open_as(index, Device::cuda(index));
}

bool is_open(int index) { return slot_of(index).load() != nullptr; }

const Pool& open_as(int index, const Device& device) {
  const std::lock_guard guard(opening);
  if (const Pool* known = slot_of(index).load()) return *known;
  for (const std::atomic<const Pool*>& slot : pools) {
    const Pool* other = slot.load();
    if (other == nullptr) continue;
    static_cast<void>(device.enable_peer_access(other->device()));
    static_cast<void>(other->device().enable_peer_access(device));
  }
  // These frameworks copy between GPUs with plain calls, which fail on pages without peer access.
  // It is never destroyed, as arrays may be freed at any point of the process's end.
  const auto* pool = detail::are_all_gpus_peers() ? new Pool(device.pool())
                                                  : new Pool(device, {.move_pages = false});
  slot_of(index).store(pool);
  return *pool;
}

}  // namespace memlane::plugins
