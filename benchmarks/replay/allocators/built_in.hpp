// The allocators that are linked into the program.
#pragma once

#include "replay/allocators/allocator.hpp"

namespace memlane::bench {

[[nodiscard]] AllocatorLibrary memlane_library();
[[nodiscard]] AllocatorLibrary malloc_library();
[[nodiscard]] AllocatorLibrary pmr_library();

}  // namespace memlane::bench
