// How a device's memory passes between processes, as file descriptors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/descriptor.hpp"
#include "device/memory_source.hpp"

namespace memlane::detail {

/// What one descriptor stands for: a GPU's page, or a stretch of a memory file.
struct SharedPage {
  Address address = 0;
  std::size_t bytes = 0;
  std::size_t file_offset = 0;
  /// Higher for memory that came to its address later.
  std::uint64_t serial = 0;
};

/// The same in every process, whatever index the device has there. Zeros for the CPU.
using DeviceIdentity = std::array<char, 16>;

class PageExchange {
 public:
  [[nodiscard]] virtual DeviceIdentity identity() const = 0;

  /// The adjoining pages under a range that is not empty; none unless they cover all of it.
  [[nodiscard]] virtual std::vector<SharedPage> pages_under(Address address, std::size_t bytes) = 0;
  [[nodiscard]] virtual Descriptor export_page(const SharedPage& page) = 0;

  /// Reserves the addresses for imported pages, and unmaps those.
  [[nodiscard]] virtual MemorySource& addresses() = 0;
  /// Maps another process's page at `page.address`, reserved here. The mapping alone keeps it.
  virtual void import_page(const SharedPage& page, const Descriptor& descriptor) = 0;

 protected:
  ~PageExchange() = default;
};

}  // namespace memlane::detail
