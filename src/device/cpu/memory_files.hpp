// `MemoryKind::shared`: every chunk is a nameless file in memory, gone with its last user.
#pragma once

#include "device/page_exchange.hpp"

namespace memlane::detail {

[[nodiscard]] MemorySource& memory_files() noexcept;
/// It knows only the chunks that this process made, and none that came through a fork.
[[nodiscard]] PageExchange& memory_file_exchange() noexcept;
/// Whether the address is in a chunk that this process made.
[[nodiscard]] bool is_in_own_memory_file(const void* pointer);

}  // namespace memlane::detail
