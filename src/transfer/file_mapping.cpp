#include "transfer/file_mapping.hpp"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace memlane::detail {
namespace {

std::size_t system_page() noexcept { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
std::uint64_t page_start(std::uint64_t offset) noexcept { return offset - offset % system_page(); }

}  // namespace

FileMapping::FileMapping(int descriptor, std::uint64_t begin, std::uint64_t end,
                         bool writable) noexcept
    : begin_(page_start(begin)), size_(end - begin_) {
  void* start = mmap(nullptr, size_, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED,
                     descriptor, static_cast<off_t>(begin_));
  if (start == MAP_FAILED) return;
  start_ = static_cast<std::byte*>(start);
  madvise(start, size_, MADV_DONTFORK);
  // With this advice, a page that leaves the mapping is not marked as used.
  madvise(start, size_, MADV_SEQUENTIAL);
}

FileMapping::~FileMapping() {
  if (start_ != nullptr) munmap(start_, size_);
}

// The mapping is the local side of both calls. The remote side is pinned page by page, which costs
// little for a ring's huge pages.
bool FileMapping::read(std::byte* to, std::uint64_t offset, std::size_t bytes) const noexcept {
  const iovec local{at(offset), bytes};
  const iovec remote{to, bytes};
  return process_vm_writev(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

bool FileMapping::write(const std::byte* from, std::uint64_t offset,
                        std::size_t bytes) const noexcept {
  const std::uint64_t first = page_start(offset);
  // One call is cheaper than a fault for each page. Linux has it from 5.14.
  constexpr int kPopulateForWriting = 23;
  madvise(at(first), offset + bytes - first, kPopulateForWriting);
  const iovec local{at(offset), bytes};
  const iovec remote{const_cast<std::byte*>(from), bytes};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

void FileMapping::release(std::uint64_t offset, std::size_t bytes) const noexcept {
  const std::uint64_t first = page_start(offset);
  madvise(at(first), offset + bytes - first, MADV_DONTNEED);
}

bool FileMapping::is_cached(std::uint64_t offset, std::size_t bytes) const noexcept {
  std::array<unsigned char, 256> pages{};
  const std::size_t step = pages.size() * system_page();
  for (std::uint64_t first = page_start(offset); first < offset + bytes; first += step) {
    pages.fill(1);
    if (mincore(at(first), std::min(step, offset + bytes - first), pages.data()) != 0) return true;
    if (std::ranges::any_of(pages, [](unsigned char page) { return page % 2 == 0; })) return false;
  }
  return true;
}

}  // namespace memlane::detail
