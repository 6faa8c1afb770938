// Checks the arguments of copies and fills, and hands them to the transfer layer.
#pragma once

#include <cstddef>

#include <memlane/memory_view.hpp>

namespace memlane::detail {

/// Throws `std::out_of_range` unless `bytes` at `offset` lie inside `range`.
void require_within(const char* operation, const MemoryRange& range, std::size_t offset,
                    std::size_t bytes);

/// Copies all of `from` into `to`, and waits. Their sizes must be equal.
void copy_whole(const char* operation, const MemoryRange& to, const MemoryRange& from,
                const TransferOptions& options = {});

}  // namespace memlane::detail
