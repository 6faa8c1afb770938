// Host addresses that are set aside without being mapped, since `ulimit -v` counts even a mapping
// that cannot be touched. They lie in the middle of the widest gap, terabytes from where the system
// puts the mappings of a process that has such a limit. Every call is thread-safe.
#pragma once

#include <cstddef>

#include "device/memory_source.hpp"

namespace memlane::detail {

/// Zero if there is no such range.
[[nodiscard]] Address take_sparse_range(std::size_t bytes, std::size_t alignment);
/// False if no range starts there.
bool return_sparse_range(Address start) noexcept;
[[nodiscard]] bool is_in_sparse_range(Address address) noexcept;

}  // namespace memlane::detail
