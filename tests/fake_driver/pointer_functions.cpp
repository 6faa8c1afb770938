// Registering host memory, and what the driver knows of an address.
#include <span>

#include "device/cpu/host_protection.hpp"
#include "fake_driver/call.hpp"
#include "fake_driver/capture.hpp"
#include "fake_driver/scheduler.hpp"

namespace memlane::testing::fake {
namespace {

using detail::Protection;

/// Ranges are kept to the byte, so two may share a page.
void register_range(void* pointer, std::size_t bytes, unsigned flags) {
  const Gpu& gpu = current_gpu();
  check_unsafe_call();
  require_healthy(gpu);
  const Span span{reinterpret_cast<CUdeviceptr>(pointer), bytes};
  require(pointer != nullptr && span.end() > span.address);
  const auto& mappings = address_space().mappings;
  if (const auto next = mappings.lower_bound(span.end()); next != mappings.begin()) {
    const auto& [start, mapping] = *std::prev(next);
    require(!span.overlaps({start, mapping.storage->size()}),
            mapping.storage->origin() == Origin::registered
                ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                : CUDA_ERROR_INVALID_VALUE);
  }
  const bool for_reading = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
  require(detail::host_protection(span.address, bytes) >=
          (for_reading ? Protection::read : Protection::read_write));
  require_host_room(bytes);
  map_host_memory(Origin::registered, span);
}

void unregister_range(void* pointer) {
  const Gpu& gpu = current_gpu();
  check_unsafe_call();
  wait_for_device(gpu);
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  const auto* entry = mapping_at(address);
  if (entry == nullptr) refuse_misuse("no such range", CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  const Storage& storage = *entry->second.storage;
  if (entry->first != address || storage.origin() != Origin::registered) {
    refuse_misuse("not the start of a registered range", CUDA_ERROR_INVALID_VALUE);
  }
  report_pending_use({address, storage.size()});
  address_space().host_bytes -= storage.size();
  address_space().mappings.erase(address);
}

/// The defaults are the answers for an address that the driver does not know.
struct Attributes {
  unsigned memory_type = 0;
  unsigned is_managed = 0;
  int ordinal = CU_DEVICE_INVALID;
  Span range = {};
  std::uint64_t buffer_id = 0;
};

Attributes attributes_of(CUdeviceptr address) {
  const auto* entry = mapping_at(address);
  if (entry == nullptr) return {};
  const Storage& storage = *entry->second.storage;
  const bool managed = storage.origin() == Origin::managed_chunk;
  Attributes found{managed || storage.gpu() != nullptr ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
                   managed ? 1U : 0U,
                   storage.gpu() != nullptr ? index_of(*storage.gpu()) : entry->second.maker,
                   {entry->first, storage.size()},
                   storage.id()};
  if (storage.origin() == Origin::page) {
    const auto& [start, reservation] = *std::prev(address_space().ranges.upper_bound(address));
    found.range = {start, reservation.bytes};
    if (storage.has_host_location) found.memory_type = CU_MEMORYTYPE_HOST;
  }
  return found;
}

void get_attributes(unsigned count, CUpointer_attribute* names, void** values,
                    CUdeviceptr address) {
  const Attributes found = attributes_of(address);
  for (const CUpointer_attribute name : std::span(names, count)) {
    const auto give = [value = *values++]<typename T>(T answer) {
      *static_cast<T*>(value) = answer;
    };
    switch (name) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: give(found.memory_type); break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: give(found.is_managed); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: give(found.ordinal); break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: give(found.range.address); break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: give(found.range.bytes); break;
      case CU_POINTER_ATTRIBUTE_BUFFER_ID: give(found.buffer_id); break;
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        give(found.memory_type != 0 ? context_of(gpu_at(found.ordinal)) : nullptr);
        break;
      default: refuse_misuse("the fake does not model this attribute", CUDA_ERROR_INVALID_VALUE);
    }
  }
}

}  // namespace

Functions pointer_functions() {
  return {MEMLANE_OFFER(cuMemHostRegister, 6050, register_range),
          MEMLANE_OFFER(cuMemHostUnregister, 4000, unregister_range),
          MEMLANE_OFFER(cuPointerGetAttributes, 7000, get_attributes)};
}

}  // namespace memlane::testing::fake
