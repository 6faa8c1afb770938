#pragma once

#include <cstdint>

namespace memlane::detail {

/// From `begin` up to, but not including, `end`.
struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool operator==(const AddressRange&) const noexcept = default;
};

}  // namespace memlane::detail
