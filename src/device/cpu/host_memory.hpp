#pragma once

#include "device/memory_source.hpp"

namespace memlane::detail {

/// Private anonymous memory. A page is nothing but its mapping: unmapping returns it to the system.
[[nodiscard]] MemorySource& host_memory() noexcept;

}  // namespace memlane::detail
