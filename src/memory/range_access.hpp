// The library's way into buffers and views.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <memlane/memory_view.hpp>

#include "memory/storage.hpp"

namespace memlane::detail {

struct RangeAccess {
  /// Null for a range that was never given memory, or has let go of it.
  [[nodiscard]] static Storage* storage(const MemoryRange& range) noexcept {
    return range.storage();
  }

  /// Makes `range` cover all of `storage`.
  static void assign(MemoryRange& range, std::shared_ptr<Storage> storage) noexcept {
    Storage& whole = *storage;
    range.set_storage(std::move(storage), whole.data(), whole.size());
  }

  /// Where the range starts in its storage.
  [[nodiscard]] static std::size_t offset(const MemoryRange& range) noexcept {
    if (range.storage() == nullptr) return 0;
    return static_cast<std::size_t>(range.data<std::byte>() -
                                    static_cast<std::byte*>(range.storage()->data()));
  }
};

}  // namespace memlane::detail
