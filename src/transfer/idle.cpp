#include "transfer/idle.hpp"

#include <memory>
#include <mutex>

#include "device/access.hpp"
#include "device/spin_lock.hpp"
#include "transfer/per_gpu.hpp"

namespace memlane::detail {
namespace {

struct Probe {
  SpinLock lock;
  std::shared_ptr<NativeEvent> event;
};

/// False also while another thread has the probe.
bool proves_idle(Backend& gpu, NativeStream stream) {
  auto& probe = state_of<Probe>(gpu);
  const std::unique_lock guard(probe.lock, std::try_to_lock);
  if (!guard) return false;
  if (!probe.event) probe.event = gpu.create_event();
  probe.event->record(stream);
  return probe.event->ready();
}

}  // namespace

void synchronize_if_busy(const Stream& stream) {
  Backend& backend = *Access::backend(stream);
  if (backend.type() == DeviceType::cuda && proves_idle(backend, stream.native())) return;
  backend.synchronize(stream.native());
}

}  // namespace memlane::detail
