// Tells AddressSanitizer which pooled host memory is off limits. It works if any part of the
// program is built with it, and does nothing otherwise.
#pragma once

#include <cstddef>

#include "device/memory_source.hpp"

namespace memlane::detail {

[[nodiscard]] bool has_address_sanitizer() noexcept;

/// No work may be pending on the range. Of a large one, only the start is forbidden.
void forbid_access(Address address, std::size_t bytes) noexcept;
/// Due before a range is used, or goes back to the system.
void allow_access(Address address, std::size_t bytes) noexcept;

}  // namespace memlane::detail
