#pragma once

#include <cstddef>
#include <cstdint>

#include "device/access.hpp"

namespace memlane::testing {

/// Memory straight from a device, for tests below the pool. On a GPU the destructor waits for the
/// whole device, so declare it before any `Stall`.
class Chunk {
 public:
  Chunk(const Device& device, std::size_t bytes, MemoryKind kind = MemoryKind::device)
      : source_(detail::Access::backend(device).memory(kind)),
        bytes_(bytes),
        address_(source_.allocate_chunk(bytes)) {}
  ~Chunk() { source_.free_chunk(address_, bytes_); }
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;

  [[nodiscard]] std::uint8_t* data() const { return reinterpret_cast<std::uint8_t*>(address_); }
  [[nodiscard]] std::size_t size() const { return bytes_; }

 private:
  detail::MemorySource& source_;
  std::size_t bytes_;
  detail::Address address_;
};

}  // namespace memlane::testing
