// For loaders. Not public API.
#pragma once

#include <memlane/export.hpp>

namespace memlane::detail {

/// While it lives, this thread's blocks are many, and likely to be freed together. A pool that
/// grows for them takes large pages, since small ones take longer to map than the link takes to
/// fill.
class MEMLANE_API BulkAllocations {
 public:
  BulkAllocations() noexcept : was_on_(set(true)) {}
  ~BulkAllocations() { set(was_on_); }
  BulkAllocations(const BulkAllocations&) = delete;
  BulkAllocations& operator=(const BulkAllocations&) = delete;

  /// Returns what it was.
  static bool set(bool is_on) noexcept;
  [[nodiscard]] static bool is_on() noexcept;

 private:
  bool was_on_;
};

}  // namespace memlane::detail
