#pragma once

#include <cstddef>

#include "device/memory_source.hpp"

namespace memlane::detail {

/// Pages of their own for one block, followed by addresses that stay unmapped.
class FencedPages {
 public:
  /// `bytes` and `alignment` are multiples of `granularity`.
  FencedPages(MemorySource& source, std::size_t bytes, std::size_t alignment,
              std::size_t granularity)
      : source_(source),
        bytes_(bytes),
        addresses_(bytes + granularity),
        base_(source.reserve(addresses_, alignment)) {}
  ~FencedPages() {
    if (unmap()) source_.unreserve(base_, addresses_);
  }
  FencedPages(const FencedPages&) = delete;
  FencedPages& operator=(const FencedPages&) = delete;

  [[nodiscard]] Address base() const noexcept { return base_; }

  void map() {
    page_ = source_.create_page(bytes_);
    try {
      source_.map(base_, bytes_, page_);
    } catch (...) {
      source_.release_page(page_);
      throw;
    }
    is_mapped_ = true;
  }

  /// The addresses stay reserved, so any later use of them faults. False if the pages stay too.
  bool unmap() noexcept {
    if (is_mapped_ && source_.unmap(base_, bytes_)) {
      source_.release_page(page_);
      is_mapped_ = false;
    }
    return !is_mapped_;
  }

 private:
  MemorySource& source_;
  std::size_t bytes_;
  std::size_t addresses_;
  Address base_;
  PageHandle page_ = 0;
  bool is_mapped_ = false;
};

}  // namespace memlane::detail
