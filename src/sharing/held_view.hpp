#pragma once

#include <cstddef>

#include <memlane/memory_view.hpp>

namespace memlane::detail::sharing {

/// As `MemoryView::borrow` of the device's kind that can be shared. The owner is also held for the
/// work that the stream has when the last view goes.
[[nodiscard]] MemoryView held_view(void* pointer, std::size_t bytes, const Device& device,
                                   BorrowOptions options);

}  // namespace memlane::detail::sharing
