#include <memlane/device.hpp>

#include <charconv>
#include <ostream>
#include <stdexcept>

#include <memlane/error.hpp>

#include "base/message.hpp"
#include "base/settings.hpp"
#include "device/access.hpp"
#include "device/cpu/cpu_backend.hpp"
#include "device/gpu.hpp"
#include "device/gpus.hpp"
#include "device/stream_state.hpp"

namespace memlane {

Device Device::best() {
  if (const auto named = detail::text_setting("MEMLANE_DEVICE")) {
    try {
      return parse(*named);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(std::string("MEMLANE_DEVICE: ") + error.what());
    } catch (const DeviceUnavailable& error) {
      throw DeviceUnavailable(std::string("MEMLANE_DEVICE: ") + error.what());
    }
  }
  return detail::count_gpus().count > 0 ? cuda(0) : cpu();
}

Device Device::cpu() noexcept { return Device(&detail::cpu_backend()); }

Device Device::cuda(int index) {
  const auto prefix = [&] { return "Device::cuda: cuda:" + std::to_string(index); };
  if (index < 0) throw std::invalid_argument(prefix() + " does not exist; indices start at 0");
  const detail::GpuCensus gpus = detail::count_gpus();
  if (gpus.count == 0) throw DeviceUnavailable(prefix() + " is not available: " + gpus.obstacle);
  if (index >= gpus.count) {
    throw std::invalid_argument(prefix() + " does not exist; this process sees " +
                                std::to_string(gpus.count) + (gpus.count == 1 ? " GPU" : " GPUs"));
  }
  return Device(&detail::gpu_backend(index));
}

Device Device::parse(std::string_view text) {
  constexpr std::string_view kGpuPrefix = "cuda:";
  const std::string name = detail::normalize(text);
  if (name == "cpu" || name == "cpu:0") return cpu();
  if (name == "cuda") return cuda(0);
  if (name.starts_with(kGpuPrefix)) {
    int index = 0;
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + kGpuPrefix.size(), last, index);
    if (error == std::errc{} && end == last) return cuda(index);
  }
  throw std::invalid_argument("Device::parse: unknown device " + detail::quote(text) +
                              "; expected cpu, cuda or cuda:N");
}

std::vector<Device> Device::all() {
  const int gpus = detail::count_gpus().count;
  std::vector<Device> devices;
  devices.reserve(static_cast<std::size_t>(gpus) + 1);
  for (int index = 0; index < gpus; ++index) devices.push_back(cuda(index));
  devices.push_back(cpu());
  return devices;
}

DeviceType Device::type() const noexcept { return backend_->type(); }

int Device::index() const noexcept { return backend_->index(); }

std::string Device::model() const {
  backend_->require_usable("Device::model");
  return backend_->model();
}

MemInfo Device::mem_info() const {
  backend_->require_usable("Device::mem_info");
  return backend_->mem_info();
}

Stream Device::default_stream() const {
  // The state is immortal, so the handle counts no references and is free to copy.
  const std::shared_ptr<void> no_owner;
  return detail::Access::stream(*backend_, detail::handle_of(detail::DefaultStream::legacy),
                                {no_owner, &detail::StreamState::of_default_stream(*backend_)});
}

bool Device::is_host_accessible(MemoryKind kind) const noexcept {
  return type() == DeviceType::cpu || kind != MemoryKind::device;
}

bool Device::is_device_accessible(MemoryKind kind) const noexcept {
  return type() == DeviceType::cuda && kind != MemoryKind::host && kind != MemoryKind::shared;
}

bool Device::enable_peer_access(const Device& peer) const {
  detail::Gpu* reached = detail::Gpu::of(*peer.backend_);
  if (reached == nullptr || type() != DeviceType::cuda) return false;
  reached->require_usable("Device::enable_peer_access");
  return reached->open_pages_to(index());
}

MemoryKind detail::canonical_kind(const Device& device, MemoryKind kind) {
  if (kind < MemoryKind::device || kind > MemoryKind::shared) {
    throw std::invalid_argument("unknown memory kind " + std::to_string(static_cast<int>(kind)));
  }
  return device.type() == DeviceType::cpu && kind != MemoryKind::shared ? MemoryKind::host : kind;
}

std::string to_string(const Device& device) { return detail::Access::backend(device).name(); }

std::string to_string(DeviceType type) { return type == DeviceType::cpu ? "cpu" : "cuda"; }

std::string to_string(MemoryKind kind) {
  switch (kind) {
    case MemoryKind::device: return "device";
    case MemoryKind::host: return "host";
    case MemoryKind::pinned: return "pinned";
    case MemoryKind::managed: return "managed";
    case MemoryKind::shared: return "shared";
  }
  return "unknown";
}

std::ostream& operator<<(std::ostream& out, const Device& device) {
  return out << to_string(device);
}

std::ostream& operator<<(std::ostream& out, DeviceType type) { return out << to_string(type); }

std::ostream& operator<<(std::ostream& out, MemoryKind kind) { return out << to_string(kind); }

}  // namespace memlane
