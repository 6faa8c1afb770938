#include "device/cuda/gpu_exchange.hpp"

#include <bit>
#include <cstdint>

namespace memlane::detail::cuda {

DeviceIdentity GpuExchange::identity() const {
  CUuuid uuid{};
  context_.check(context_.driver().cuDeviceGetUuid(&uuid, context_.device()), "cuDeviceGetUuid");
  return std::bit_cast<DeviceIdentity>(uuid);
}

std::vector<SharedPage> GpuExchange::pages_under(Address address, std::size_t bytes) {
  if (context_.attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) == 0) {
    return {};
  }
  std::vector<SharedPage> pages;
  for (Address next = address; next < address + bytes;) {
    const std::optional<SharedPage> page = memory_.page_at(next);
    if (!page) return {};
    pages.push_back(*page);
    next = page->address + page->bytes;
  }
  return pages;
}

Descriptor GpuExchange::export_page(const SharedPage& page) {
  const CallScope scope(context_);
  const Driver& driver = context_.driver();
  CUmemGenericAllocationHandle handle = 0;
  context_.check(driver.cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(page.address)),
                 "cuMemRetainAllocationHandle");
  int number = -1;
  const CUresult result = driver.cuMemExportToShareableHandle(
      &number, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  driver.cuMemRelease(handle);
  context_.check(result, "cuMemExportToShareableHandle");
  return Descriptor(number);
}

void GpuExchange::import_page(const SharedPage& page, const Descriptor& descriptor) {
  const CallScope scope(context_);
  const Driver& driver = context_.driver();
  CUmemGenericAllocationHandle handle = 0;
  auto* number = reinterpret_cast<void*>(static_cast<std::uintptr_t>(descriptor.number()));
  context_.check(driver.cuMemImportFromShareableHandle(&handle, number,
                                                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                 "cuMemImportFromShareableHandle");
  try {
    memory_.map(page.address, page.bytes, handle);
  } catch (...) {
    driver.cuMemRelease(handle);
    throw;
  }
  driver.cuMemRelease(handle);
}

}  // namespace memlane::detail::cuda
