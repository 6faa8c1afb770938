// Where a pool gets one kind of memory from.
#pragma once

#include <cstddef>
#include <cstdint>

namespace memlane::detail {

/// An address as a number: the pool computes with addresses but never reads through them.
using Address = std::uintptr_t;
using PageHandle = std::uint64_t;

struct MemoryTraits {
  /// Whether the calls on address ranges and pages exist.
  bool virtual_memory = false;
  /// Whether a page can be mapped at several addresses. If not, unmapping loses its contents.
  bool aliasing = false;
  /// Whether `free_chunk` waits for all work on the device.
  bool free_waits = false;
  /// Whether `available` is a hard bound, as on a GPU; the operating system promises more.
  bool bounded = false;
  /// The smallest page, a power of two.
  std::size_t granularity = std::size_t{2} << 20;
  /// No single request above this can succeed.
  std::size_t capacity = 0;
  /// Whether its addresses come out of the process's address space.
  bool takes_addresses = false;
  /// Whether it has `reserve_sparse`.
  bool sparse_addresses = false;
};

/// A call that runs out throws `OutOfMemory`, any other failure `DeviceError`, and both change
/// nothing. Every call is legal while a stream captures.
class MemorySource {
 public:
  [[nodiscard]] virtual MemoryTraits traits() const = 0;
  /// Bytes that the system could still give.
  [[nodiscard]] virtual std::size_t available() const = 0;

  /// A plain allocation, aligned to 256 bytes.
  [[nodiscard]] virtual Address allocate_chunk(std::size_t bytes) = 0;
  virtual void free_chunk(Address address, std::size_t bytes) noexcept = 0;

  /// Addresses with no memory behind them.
  [[nodiscard]] virtual Address reserve(std::size_t bytes, std::size_t alignment) = 0;
  /// The same, but only mapped pages count against `ulimit -v`. Zero if there are none.
  [[nodiscard]] virtual Address reserve_sparse(std::size_t /*bytes*/, std::size_t /*alignment*/) {
    return 0;
  }
  virtual void unreserve(Address address, std::size_t bytes) noexcept = 0;

  [[nodiscard]] virtual PageHandle create_page(std::size_t bytes) = 0;
  virtual void release_page(PageHandle page) noexcept = 0;

  /// Maps a whole page, readable and writable, at an unmapped address.
  virtual void map(Address address, std::size_t bytes, PageHandle page) = 0;
  /// Does not wait for work that uses the address. False if the mapping is still there.
  virtual bool unmap(Address address, std::size_t bytes) noexcept = 0;

  /// Pages of host memory that serve wherever this source's do, more slowly. Null if there are
  /// none.
  [[nodiscard]] virtual MemorySource* spill_source() { return nullptr; }

 protected:
  ~MemorySource() = default;
};

}  // namespace memlane::detail
