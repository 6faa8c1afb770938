#include <memlane/memory_resource.hpp>

#include <stdexcept>
#include <string>

#include "base/message.hpp"
#include "memory/describe.hpp"

namespace memlane {
namespace {

Device first_device(DeviceType type) {
  try {
    switch (type) {
      case DeviceType::cpu: return Device::cpu();
      case DeviceType::cuda: return Device::cuda();
    }
    throw std::invalid_argument("unknown device type " + std::to_string(static_cast<int>(type)));
  } catch (...) {
    detail::rethrow_within("DynamicMemoryResource");
  }
}

}  // namespace

DynamicMemoryResource::DynamicMemoryResource(DeviceType type)
    : DynamicMemoryResource(first_device(type)) {}

DynamicMemoryResource::DynamicMemoryResource(const Device& device, MemoryKind kind)
    : pool_(device.pool(kind)) {}

DynamicMemoryResource::DynamicMemoryResource(const Pool& pool) noexcept : pool_(pool) {}

void* DynamicMemoryResource::do_allocate(std::size_t bytes, std::size_t alignment) {
  return pool_.allocate(bytes, Stream{}, alignment);
}

void DynamicMemoryResource::do_deallocate(void* pointer, std::size_t /*bytes*/,
                                          std::size_t /*alignment*/) {
  try {
    pool_.deallocate(pointer, Stream{});
  } catch (...) {
    detail::report_current_exception("DynamicMemoryResource");
  }
}

bool DynamicMemoryResource::do_is_equal(const std::pmr::memory_resource& other) const noexcept {
  const auto* resource = dynamic_cast<const DynamicMemoryResource*>(&other);
  return resource != nullptr && resource->pool_ == pool_;
}

}  // namespace memlane
