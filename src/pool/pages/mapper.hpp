#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "device/memory_source.hpp"
#include "pool/pages/region.hpp"

namespace memlane::detail {

class PagedHeap;

/// Creates and maps a run of new pages while the pool's lock is free. `PagedHeap::claim` gives it
/// the work, and `PagedHeap::publish` takes the result; both need the lock.
class Mapper {
 public:
  /// `claimed` is a taken block of whole slots, at which nothing is mapped.
  void begin(PagedHeap& heap, MemorySource& source, Block& claimed,
             std::size_t page_bytes) noexcept;
  /// Maps all of the pages, or if any call fails, none. It needs no lock.
  void run() noexcept;
  /// Unmaps and releases the pages.
  void undo() noexcept;
  /// Forgets the claim, once the heap has adopted the pages or `undo` has released them.
  void end() noexcept;

  [[nodiscard]] bool has_work() const noexcept { return claimed_ != nullptr; }
  [[nodiscard]] PagedHeap& heap() const noexcept { return *heap_; }
  [[nodiscard]] Block& claimed() const noexcept { return *claimed_; }
  /// Lowest first. Each has room for one mapping.
  [[nodiscard]] std::vector<std::unique_ptr<Page>>& pages() noexcept { return pages_; }

 private:
  void add_page();

  PagedHeap* heap_ = nullptr;
  MemorySource* source_ = nullptr;
  Block* claimed_ = nullptr;  // Not to be read without the lock.
  Address base_ = 0;
  std::size_t count_ = 0;
  std::size_t page_bytes_ = 0;
  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace memlane::detail
