// Checks the arguments of copies and fills, and hands them to the transfer layer.
#pragma once

#include <cstddef>
#include <string_view>

#include <memlane/memory_view.hpp>

namespace memlane::detail {

/// Throws `std::out_of_range` unless `bytes` at `offset` lie inside `range`.
void require_within(const char* operation, const MemoryRange& range, std::size_t offset,
                    std::size_t bytes);

/// Throws `std::invalid_argument`, with `context` first, unless the two have the same size.
void require_same_size(std::string_view context, const MemoryRange& to, const MemoryRange& from);

/// Copies all of `from` into `to`, and waits. Their sizes must be equal.
void copy_whole(const char* operation, const MemoryRange& to, const MemoryRange& from,
                const TransferOptions& options = {});

}  // namespace memlane::detail
