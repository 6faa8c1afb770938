#include "pool/named_blocks.hpp"

#include "pool/pool_core.hpp"

namespace memlane::detail {

void* allocate_named(const Pool& pool, std::size_t bytes, const Stream& stream,
                     std::size_t alignment, const std::string& name) {
  return pool.core().allocate(bytes, stream, alignment, nullptr,
                              {.scope = current_origin().scope, .name = &name});
}

void rename_block(const Pool& pool, const void* pointer, std::string_view name,
                  const std::function<void()>& change) {
  PoolCore& core = pool.core();
  core.debug.recorder().note_rename(pointer, name);
  if (!core.reports.with_block(pointer,
                               [&](Origin& /*origin*/, std::size_t /*bytes*/) { change(); }))
    change();
}

void forget_name(const Pool& pool, const void* pointer, const std::string& name) noexcept {
  pool.core().reports.with_block(pointer, [&name](Origin& origin, std::size_t /*bytes*/) {
    if (origin.name == &name) origin.name = nullptr;
  });
}

}  // namespace memlane::detail
