// Plain allocations of device, pinned and managed memory.
#include <sys/mman.h>

#include <algorithm>
#include <tuple>

#include "fake_driver/call.hpp"
#include "fake_driver/capture.hpp"
#include "fake_driver/scheduler.hpp"

namespace memlane::testing::fake {
namespace {

constexpr std::size_t kSmallChunkAlignment = 512;
constexpr int kHostFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

Gpu& begin_allocation(std::size_t bytes) {
  Gpu& gpu = current_gpu();
  check_unsafe_call();
  require_healthy(gpu);
  require(bytes > 0);
  return gpu;
}

CUdeviceptr allocate_on_host(Origin origin, std::size_t bytes) {
  begin_allocation(bytes);
  require_host_room(bytes);
  void* host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kHostFlags, -1, 0);
  require(host != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  const auto address = reinterpret_cast<CUdeviceptr>(host);
  map_host_memory(origin, {address, bytes});
  address_space().host_chunks.emplace(address, bytes);
  return address;
}

void free_chunk(CUdeviceptr address, std::initializer_list<Origin> origins) {
  const Gpu& gpu = current_gpu();
  check_unsafe_call();
  const auto* owned = mapping_at(address);
  wait_for_device(gpu, owned != nullptr ? owned->second.context : this_thread().context);
  AddressSpace& space = address_space();
  const auto entry = space.mappings.find(address);
  if (entry == space.mappings.end() ||
      std::ranges::count(origins, entry->second.storage->origin()) == 0) {
    refuse_misuse("no such allocation", CUDA_ERROR_INVALID_VALUE);
  }
  const Storage& storage = *entry->second.storage;
  report_pending_use({address, storage.size()});
  if (storage.gpu() != nullptr) {
    space.ranges.erase(address);
  } else {
    std::ignore = mmap(reinterpret_cast<void*>(address), storage.size(), PROT_NONE,
                       kHostFlags | MAP_FIXED, -1, 0);
    space.host_bytes -= storage.size();
  }
  space.mappings.erase(entry);
}

void get_info(std::size_t* free, std::size_t* total) {
  const Gpu& gpu = current_gpu();
  require_healthy(gpu);
  *free = gpu.capacity - std::min(gpu.capacity, gpu.used + core().settings.file_cache.value_or(0));
  *total = gpu.capacity;
}

void allocate_device(CUdeviceptr* address, std::size_t bytes) {
  Gpu& gpu = begin_allocation(bytes);
  Mapping mapping{std::make_shared<Storage>(Origin::device_chunk, gpu, bytes), {}};
  mapping.access.set(static_cast<std::size_t>(index_of(gpu)));
  *address = take_range({bytes, true}, bytes < kGranularity ? kSmallChunkAlignment : kGranularity);
  address_space().mappings.emplace(*address, std::move(mapping));
}

void allocate_managed(CUdeviceptr* address, std::size_t bytes, unsigned flags) {
  require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
  *address = allocate_on_host(Origin::managed_chunk, bytes);
}

void allocate_pinned(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  *pointer = reinterpret_cast<void*>(allocate_on_host(Origin::pinned_chunk, bytes));
}

void free_device(CUdeviceptr address) {
  free_chunk(address, {Origin::device_chunk, Origin::managed_chunk});
}

void free_pinned(void* pointer) {
  free_chunk(reinterpret_cast<CUdeviceptr>(pointer), {Origin::pinned_chunk});
}

/// The driver's own pool is modelled only as plain allocations: its free waits for the device.
void allocate_in_order(CUdeviceptr* address, std::size_t bytes, CUstream /*stream*/) {
  allocate_device(address, bytes);
}

void free_in_order(CUdeviceptr address, CUstream /*stream*/) { free_device(address); }

}  // namespace

Functions chunk_functions() {
  return {MEMLANE_OFFER(cuMemGetInfo, 3020, get_info),
          MEMLANE_OFFER(cuMemAlloc, 3020, allocate_device),
          MEMLANE_OFFER(cuMemAllocManaged, 6000, allocate_managed),
          MEMLANE_OFFER(cuMemHostAlloc, 2020, allocate_pinned),
          MEMLANE_OFFER(cuMemFree, 3020, free_device),
          MEMLANE_OFFER(cuMemAllocAsync, 11020, allocate_in_order),
          MEMLANE_OFFER(cuMemFreeAsync, 11020, free_in_order),
          MEMLANE_OFFER(cuMemFreeHost, 2000, free_pinned)};
}

}  // namespace memlane::testing::fake
