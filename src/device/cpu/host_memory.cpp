#include "device/cpu/host_memory.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

#include <memlane/error.hpp>

#include "base/message.hpp"
#include "device/cpu/host_memory_info.hpp"
#include "device/cpu/shadow.hpp"
#include "device/cpu/sparse_ranges.hpp"

namespace memlane::detail {
namespace {

constexpr int kReservationFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr std::size_t kChunkAlignment = 256;
/// Smaller chunks, which only pass-through asks for, come from `malloc`, where sanitizers see them.
constexpr std::size_t kSmallestMappedChunk = std::size_t{2} << 20;
/// Only a pool that is already large uses pages of this size, so huge pages cost it little.
constexpr std::size_t kSmallestHugeMapping = std::size_t{4} << 20;

void* pointer_to(Address address) noexcept { return reinterpret_cast<void*>(address); }

[[noreturn]] void fail(const char* call, std::size_t bytes, int code) {
  const std::string message = std::string(call) + " of " + describe_bytes(bytes) +
                              " failed on cpu: " + std::generic_category().message(code);
  if (code == ENOMEM) throw OutOfMemory(message);
  throw DeviceError(message, code);
}

Address map_anywhere(std::size_t bytes, int protection, int flags) {
  void* pointer = mmap(nullptr, bytes, protection, flags, -1, 0);
  if (pointer == MAP_FAILED) fail("mmap", bytes, errno);
  return reinterpret_cast<Address>(pointer);
}

/// Never replaces a mapping.
void map_exactly(Address address, std::size_t bytes) {
  void* pointer = mmap(pointer_to(address), bytes, PROT_READ | PROT_WRITE,
                       kReservationFlags | MAP_FIXED_NOREPLACE, -1, 0);
  if (pointer == pointer_to(address)) return;
  if (pointer == MAP_FAILED) fail("mmap", bytes, errno);
  munmap(pointer, bytes);  // Linux before 4.17 takes the address for a hint.
  fail("mmap", bytes, EEXIST);
}

class HostMemory final : public MemorySource {
 public:
  [[nodiscard]] MemoryTraits traits() const override {
    return {.virtual_memory = true,
            .capacity = host_memory_info().total,
            .takes_addresses = true,
            .sparse_addresses = true};
  }

  [[nodiscard]] std::size_t available() const override { return host_memory_info().free; }

  Address allocate_chunk(std::size_t bytes) override {
    if (bytes >= kSmallestMappedChunk) {
      return map_anywhere(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    }
    void* pointer = nullptr;
    if (const int code = posix_memalign(&pointer, kChunkAlignment, bytes)) {
      fail("posix_memalign", bytes, code);
    }
    return reinterpret_cast<Address>(pointer);
  }

  void free_chunk(Address address, std::size_t bytes) noexcept override {
    if (bytes >= kSmallestMappedChunk) return unreserve(address, bytes);
    allow_access(address, bytes);
    std::free(pointer_to(address));
  }

  Address reserve(std::size_t bytes, std::size_t alignment) override {
    const Address padded = map_anywhere(bytes + alignment, PROT_NONE, kReservationFlags);
    const Address start = (padded + alignment - 1) & ~(alignment - 1);
    if (start != padded) unreserve(padded, start - padded);
    unreserve(start + bytes, padded + alignment - start);
    return start;
  }

  Address reserve_sparse(std::size_t bytes, std::size_t alignment) override {
    return take_sparse_range(bytes, alignment);
  }

  void unreserve(Address address, std::size_t bytes) noexcept override {
    if (return_sparse_range(address)) return;
    allow_access(address, bytes);
    munmap(pointer_to(address), bytes);
  }

  PageHandle create_page(std::size_t /*bytes*/) override { return 0; }

  void release_page(PageHandle /*page*/) noexcept override {}

  void map(Address address, std::size_t bytes, PageHandle /*page*/) override {
    if (is_in_sparse_range(address)) {
      map_exactly(address, bytes);
    } else if (mprotect(pointer_to(address), bytes, PROT_READ | PROT_WRITE) != 0) {
      fail("mprotect", bytes, errno);
    }
    if (bytes >= kSmallestHugeMapping) madvise(pointer_to(address), bytes, MADV_HUGEPAGE);
  }

  bool unmap(Address address, std::size_t bytes) noexcept override {
    allow_access(address, bytes);
    if (is_in_sparse_range(address)) return munmap(pointer_to(address), bytes) == 0;
    return mmap(pointer_to(address), bytes, PROT_NONE, kReservationFlags | MAP_FIXED, -1, 0) !=
           MAP_FAILED;
  }

  MemorySource* spill_source() override { return this; }
};

}  // namespace

MemorySource& host_memory() noexcept {
  static constinit HostMemory source;
  return source;
}

}  // namespace memlane::detail
