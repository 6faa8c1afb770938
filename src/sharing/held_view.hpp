#pragma once

#include <cstddef>

#include <memlane/memory_view.hpp>

namespace memlane::detail::sharing {

/// As `MemoryView::borrow` of the device's kind that can be shared. The owner is also held for the
/// work that the stream has when the last view goes.
[[nodiscard]] MemoryView held_view(void* pointer, std::size_t bytes, const Device& device,
                                   BorrowOptions options);

/// The same for memory of this process. If that is such a view itself, the new one holds the first
/// owner, so that memory which goes round and round builds no chain.
[[nodiscard]] MemoryView held_view(const MemoryView& memory, const Stream& stream);

}  // namespace memlane::detail::sharing
