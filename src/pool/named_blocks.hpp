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

struct GrowingBlock {
  void* pointer;
  std::size_t max_bytes;
  std::shared_ptr<const void> arena;  ///< To be kept until the block is freed.
};

// For growing blocks; `PoolCore` has the contracts.
[[nodiscard]] std::size_t capacity_of(const Pool& pool) noexcept;
[[nodiscard]] GrowingBlock allocate_growing(const Pool& pool, std::size_t bytes,
                                            std::optional<std::size_t> most,
                                            const std::string& name);
void release_dropped(const Pool& pool) noexcept;
void resize_block(const Pool& pool, void* pointer, std::size_t bytes, std::size_t keep_bytes,
                  const std::function<void()>& finish_work);

/// Runs `change`, which sets the block's string to `name`, under the lock that guards the block.
void rename_block(const Pool& pool, const void* pointer, std::string_view name,
                  const std::function<void()>& change);

/// For a block that could not be freed, and so outlives `name`.
void forget_name(const Pool& pool, const void* pointer, const std::string& name) noexcept;

}  // namespace memlane::detail
