#include "device/cuda/pinned_chunks.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <string>

#include "base/message.hpp"
#include "base/ordered_chunks.hpp"
#include "device/cpu/host_memory_info.hpp"
#include "device/cuda/pinning.hpp"
#include "device/gpu.hpp"

namespace memlane::detail::cuda {
namespace {

constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;
/// Whole huge pages, so that no two threads fault on the same one.
constexpr std::size_t kTouchedPieceBytes = 2 * kHugePageBytes;
/// From this size, asking the system how much is free costs little beside the allocation.
constexpr std::size_t kSmallestCheckedChunk = std::size_t{16} << 20;

std::size_t page_bytes() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

struct Unmap {
  std::size_t bytes;
  void operator()(std::byte* pointer) const noexcept { munmap(pointer, bytes); }
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

/// The system promises memory that it lacks, and kills the process that then touches it.
void require_host_room(const Backend& gpu, std::size_t bytes) {
  if (bytes < kSmallestCheckedChunk) return;
  const std::size_t available = host_memory_info().free;
  if (bytes <= available) return;
  throw OutOfMemory(describe_bytes(bytes) + " of pinned memory for " + gpu.name() + " exceed the " +
                    describe_bytes(available) + " that the host has free");
}

/// Null if the system refuses.
Mapping map_pages(std::size_t bytes, bool is_shared) noexcept {
  const std::size_t length = (bytes + page_bytes() - 1) / page_bytes() * page_bytes();
  void* padded = mmap(nullptr, length + kHugePageBytes, PROT_READ | PROT_WRITE,
                      (is_shared ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS, -1, 0);
  if (padded == MAP_FAILED) return {};
  const std::size_t lead = -reinterpret_cast<Address>(padded) % kHugePageBytes;
  std::byte* start = static_cast<std::byte*>(padded) + lead;
  if (lead != 0) munmap(padded, lead);
  munmap(start + length, kHugePageBytes - lead);
  madvise(start, length, MADV_HUGEPAGE);
  // After a fork, a write to a private page could move the host to a copy that the GPU lacks.
  if (!is_shared) madvise(start, length, MADV_DONTFORK);
  return {start, Unmap{length}};
}

/// Clearing new pages is most of the cost, and the driver would do it on one thread.
void touch(std::byte* start, std::size_t bytes) {
  in_parallel(bytes, kTouchedPieceBytes,
              [start, step = page_bytes()](std::size_t offset, std::size_t length) {
                volatile std::byte* piece = start + offset;
                for (std::size_t at = 0; at < length; at += step) piece[at] = std::byte{0};
              });
}

}  // namespace

Address PinnedChunks::allocate(std::size_t bytes) {
  require_host_room(context_.owner(), bytes);
  if (pinning_keeps_addresses(context_)) {
    if (Mapping mapping = map_pages(bytes, users_ != nullptr && children_share_pinned.load())) {
      touch(mapping.get(), bytes);
      if (try_pin_range(context_, mapping.get(), bytes)) {
        return reinterpret_cast<Address>(mapping.release());
      }
    }
  }
  return allocate_from_driver(bytes);
}

void PinnedChunks::free(Address address, std::size_t bytes) noexcept {
  // A forked child may not have inherited the mapping, and have put another in its place.
  if (context_.owner().is_lost()) return;
  try {
    if (users_ != nullptr) users_->drain();  // The driver waits only for the primary context.
  } catch (const std::exception&) {
    return;  // The chunk may still be in use, so it stays.
  }
  auto* pointer = reinterpret_cast<void*>(address);
  if (forget(address)) {
    context_.release([&] { return context_.driver().cuMemFreeHost(pointer); });
  } else if (unpin_range(context_, pointer)) {
    // While the driver holds the range, it would take any new memory there for the old pages.
    munmap(pointer, bytes);
  }
}

Address PinnedChunks::allocate_from_driver(std::size_t bytes) {
  const CallScope scope(context_);
  const Driver& driver = context_.driver();
  void* pointer = nullptr;
  context_.check(
      driver.cuMemHostAlloc(&pointer, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
      "cuMemHostAlloc");
  std::unique_ptr<void, PFN_cuMemFreeHost_v2000> chunk(pointer, driver.cuMemFreeHost);
  const std::lock_guard guard(mutex_);
  from_driver_.insert(reinterpret_cast<Address>(pointer));
  return reinterpret_cast<Address>(chunk.release());
}

bool PinnedChunks::forget(Address address) noexcept {
  const std::lock_guard guard(mutex_);
  return from_driver_.erase(address) != 0;
}

}  // namespace memlane::detail::cuda
