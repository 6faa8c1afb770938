// Blocks that carry the name of the buffer that owns them.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <memlane/pool.hpp>

namespace memlane::detail {

/// As `Pool::allocate`. The block refers to `name` until it is freed.
[[nodiscard]] void* allocate_named(const Pool& pool, std::size_t bytes, const Stream& stream,
                                   std::size_t alignment, const std::string& name);

/// Runs `change`, which sets the block's string to `name`, under the lock that guards the block.
void rename_block(const Pool& pool, const void* pointer, std::string_view name,
                  const std::function<void()>& change);

/// For a block that could not be freed, and so outlives `name`.
void forget_name(const Pool& pool, const void* pointer, const std::string& name) noexcept;

}  // namespace memlane::detail
