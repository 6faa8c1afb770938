#pragma once

#include <cstddef>

#include "device/memory_source.hpp"

namespace memlane::detail {

enum class Protection { none, read, read_write };

/// What the host may do with every byte of a range; `read_write` if the system does not say. It
/// reads the process's whole memory map, so it is not for fast paths.
[[nodiscard]] Protection host_protection(Address address, std::size_t bytes);

}  // namespace memlane::detail
