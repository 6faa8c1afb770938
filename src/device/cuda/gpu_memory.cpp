#include "device/cuda/gpu_memory.hpp"

#include <algorithm>

#include "device/cpu/host_memory_info.hpp"

namespace memlane::detail::cuda {

MemInfo gpu_memory_info(const Context& context) {
  const CallScope scope(context);
  MemInfo info;
  context.check(context.driver().cuMemGetInfo(&info.free, &info.total), "cuMemGetInfo");
  return info;
}

MemoryTraits GpuMemory::traits() const {
  MemoryTraits traits{.free_waits = true, .bounded = kind_ == MemoryKind::device};
  if (kind_ != MemoryKind::pinned) traits.capacity += gpu_memory_info(context_).total;
  if (kind_ != MemoryKind::device) {
    traits.capacity += host_memory_info().total;
  } else if (context_.attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0) {
    const CallScope scope(context_);
    std::size_t granularity = 0;
    context_.check(context_.driver().cuMemGetAllocationGranularity(
                       &granularity, &page_properties(), CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                   "cuMemGetAllocationGranularity");
    traits.granularity = std::max(traits.granularity, granularity);
    traits.virtual_memory = true;
    traits.aliasing = true;
  }
  return traits;
}

std::size_t GpuMemory::available() const {
  return kind_ == MemoryKind::pinned ? host_memory_info().free : gpu_memory_info(context_).free;
}

Address GpuMemory::allocate_chunk(std::size_t bytes) {
  if (kind_ == MemoryKind::pinned) return pinned_chunks_.allocate(bytes);
  const CallScope scope(context_);
  const Driver& driver = context_.driver();
  CUdeviceptr address = 0;
  if (kind_ == MemoryKind::managed) {
    context_.check(driver.cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL),
                   "cuMemAllocManaged");
  } else {
    context_.check(driver.cuMemAlloc(&address, bytes), "cuMemAlloc");
  }
  return address;
}

void GpuMemory::free_chunk(Address address, std::size_t bytes) noexcept {
  if (kind_ == MemoryKind::pinned) return pinned_chunks_.free(address, bytes);
  context_.release([&] { return context_.driver().cuMemFree(address); });
}

Address GpuMemory::reserve(std::size_t bytes, std::size_t alignment) {
  const CallScope scope(context_);
  CUdeviceptr address = 0;
  context_.check(context_.driver().cuMemAddressReserve(&address, bytes, alignment, 0, 0),
                 "cuMemAddressReserve");
  return address;
}

void GpuMemory::unreserve(Address address, std::size_t bytes) noexcept {
  context_.release([&] { return context_.driver().cuMemAddressFree(address, bytes); });
}

PageHandle GpuMemory::create_page(std::size_t bytes) {
  const CallScope scope(context_);
  CUmemGenericAllocationHandle page = 0;
  context_.check(context_.driver().cuMemCreate(&page, bytes, &page_properties(), 0), "cuMemCreate");
  return page;
}

void GpuMemory::release_page(PageHandle page) noexcept {
  context_.release([&] { return context_.driver().cuMemRelease(page); });
}

void GpuMemory::map(Address address, std::size_t bytes, PageHandle page) {
  const CallScope scope(context_);
  const Driver& driver = context_.driver();
  const std::lock_guard guard(mappings_mutex_);
  std::vector<CUmemAccessDesc> grants = peer_grants_;
  grants.push_back({page_properties().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  std::map<Address, SharedPage> entry{{address, {address, bytes, 0, ++last_serial_}}};
  context_.check(driver.cuMemMap(address, bytes, 0, page, 0), "cuMemMap");
  const CUresult result = driver.cuMemSetAccess(address, bytes, grants.data(), grants.size());
  if (result != CUDA_SUCCESS) driver.cuMemUnmap(address, bytes);
  context_.check(result, "cuMemSetAccess");
  mappings_.merge(entry);
}

bool GpuMemory::unmap(Address address, std::size_t bytes) noexcept {
  return context_.release([&] {
    const std::lock_guard guard(mappings_mutex_);
    const CUresult result = context_.driver().cuMemUnmap(address, bytes);
    if (result == CUDA_SUCCESS || means_gone(result)) {
      mappings_.erase(mappings_.lower_bound(address), mappings_.lower_bound(address + bytes));
    }
    return result;
  });
}

std::optional<SharedPage> GpuMemory::page_at(Address address) {
  const std::lock_guard guard(mappings_mutex_);
  const auto next = mappings_.upper_bound(address);
  if (next == mappings_.begin()) return std::nullopt;
  const SharedPage& page = std::prev(next)->second;
  return address - page.address < page.bytes ? std::optional(page) : std::nullopt;
}

bool GpuMemory::open_to(int peer) {
  const CallScope scope(context_);
  const Driver& driver = context_.driver();
  CUmemAccessDesc grant{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  context_.check(driver.cuDeviceGet(&grant.location.id, peer), "cuDeviceGet");
  if (grant.location.id == context_.device()) return true;
  int can_reach = 0;
  context_.check(driver.cuDeviceCanAccessPeer(&can_reach, grant.location.id, context_.device()),
                 "cuDeviceCanAccessPeer");
  if (can_reach == 0) return false;

  const std::lock_guard guard(mappings_mutex_);
  for (const CUmemAccessDesc& known : peer_grants_) {
    if (known.location.id == grant.location.id) return true;
  }
  for (const auto& [address, page] : mappings_) {
    context_.check(driver.cuMemSetAccess(address, page.bytes, &grant, 1), "cuMemSetAccess");
  }
  peer_grants_.push_back(grant);
  return true;
}

const CUmemAllocationProp& GpuMemory::page_properties() const {
  return page_properties_.get([&] {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = context_.device();
    // Neither can be added to a page later, and NCCL needs both to register a buffer.
    if (context_.attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) != 0) {
      properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    if (context_.attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0) {
      properties.allocFlags.gpuDirectRDMACapable = 1;
    }
    return new CUmemAllocationProp(properties);
  });
}

}  // namespace memlane::detail::cuda
