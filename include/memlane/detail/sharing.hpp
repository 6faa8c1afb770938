// Sharing, for the Python package and the PyTorch plug-in. It is not public API.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <memlane/export.hpp>
#include <memlane/sharing.hpp>

namespace memlane::detail::sharing {

/// A handle that opens any number of times, until `end_loan`. It waits for no work: the caller
/// orders that, and keeps the memory for as long as it is used.
[[nodiscard]] MEMLANE_API std::string lend(const MemoryView& memory);
/// Does nothing in a forked child.
MEMLANE_API void end_loan(std::string_view handle);

/// Whether the bytes claim to be one of memlane's handles, of any version.
[[nodiscard]] MEMLANE_API bool is_handle(std::string_view bytes) noexcept;

/// How many handles from `export_memory` wait in this process to be opened.
[[nodiscard]] MEMLANE_API std::size_t count_unopened();

}  // namespace memlane::detail::sharing
