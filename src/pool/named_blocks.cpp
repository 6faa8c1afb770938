#include "pool/named_blocks.hpp"

#include "pool/pool_core.hpp"

namespace memlane::detail {

void* allocate_named(const Pool& pool, std::size_t bytes, const Stream& stream,
                     std::size_t alignment, const std::string& name) {
  return PoolCore::of(pool).allocate(bytes, stream, alignment, nullptr,
                                     {.scope = current_origin().scope, .name = &name});
}

std::size_t capacity_of(const Pool& pool) noexcept { return PoolCore::of(pool).capacity(); }

GrowingBlock allocate_growing(const Pool& pool, std::size_t bytes, std::optional<std::size_t> most,
                              const std::string& name) {
  return PoolCore::of(pool).allocate_growing(bytes, most,
                                             {.scope = current_origin().scope, .name = &name});
}

void release_dropped(const Pool& pool) noexcept { PoolCore::of(pool).release_dropped(); }

void resize_block(const Pool& pool, void* pointer, std::size_t bytes, std::size_t keep_bytes,
                  const std::function<void()>& finish_work) {
  PoolCore::of(pool).resize(pointer, bytes, keep_bytes, finish_work);
}

void rename_block(const Pool& pool, const void* pointer, std::string_view name,
                  const std::function<void()>& change) {
  PoolCore& core = PoolCore::of(pool);
  core.note_rename(pointer, name);
  if (!core.with_origin(pointer, [&](Origin& /*origin*/) { change(); })) change();
}

void forget_name(const Pool& pool, const void* pointer, const std::string& name) noexcept {
  PoolCore::of(pool).with_origin(pointer, [&name](Origin& origin) {
    if (origin.name == &name) origin.name = nullptr;
  });
}

}  // namespace memlane::detail
