// Blocks that grow and shrink in place. Each is alone in a heap, in an arena of its own.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <memlane/pool.hpp>

namespace memlane::detail {

struct GrowingBlock {
  void* pointer;
  std::size_t max_bytes;
  std::shared_ptr<const void> arena;  ///< To be kept until the block is freed.
};

/// The most that any block can have.
[[nodiscard]] std::size_t capacity_of(const Pool& pool) noexcept;

/// A block with no pending work, and addresses to grow to `most` bytes. It is freed as any other,
/// and refers to `name` until then.
[[nodiscard]] GrowingBlock allocate_growing(const Pool& pool, std::size_t bytes,
                                            std::optional<std::size_t> most,
                                            const std::string& name);

/// Returns the pages and addresses of growing blocks that are gone, if their work is over.
void release_dropped(const Pool& pool) noexcept;

/// Keeps the pages of the first `keep_bytes` too. `finish_work` is called before any page goes, and
/// waits for the work that `record_use` was not told of. Calls on one block do not overlap.
void resize_block(const Pool& pool, void* pointer, std::size_t bytes, std::size_t keep_bytes,
                  const std::function<void()>& finish_work);

}  // namespace memlane::detail
