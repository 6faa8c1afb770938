#pragma once

#include "device/cuda/gpu_memory.hpp"
#include "device/page_exchange.hpp"

namespace memlane::detail::cuda {

/// Exports and imports the pages of a GPU's own memory.
class GpuExchange final : public PageExchange {
 public:
  GpuExchange(const Context& context, GpuMemory& memory) noexcept
      : context_(context), memory_(memory) {}

  [[nodiscard]] DeviceIdentity identity() const override;
  std::vector<SharedPage> pages_under(Address address, std::size_t bytes) override;
  Descriptor export_page(const SharedPage& page) override;
  MemorySource& addresses() override { return memory_; }
  void import_page(const SharedPage& page, const Descriptor& descriptor) override;

 private:
  const Context& context_;
  GpuMemory& memory_;
};

}  // namespace memlane::detail::cuda
