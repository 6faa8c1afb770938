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
    return range.storage_.get();
  }

  /// Makes `range` cover all of `storage`.
  static void assign(MemoryRange& range, std::shared_ptr<Storage> storage) noexcept {
    range.data_ = storage->data();
    range.size_ = storage->size();
    range.storage_ = std::move(storage);
  }

  /// Where the range starts in its storage.
  [[nodiscard]] static std::size_t offset(const MemoryRange& range) noexcept {
    if (!range.storage_) return 0;
    return static_cast<std::size_t>(range.data<std::byte>() -
                                    static_cast<std::byte*>(range.storage_->data()));
  }
};

}  // namespace memlane::detail
