#pragma once

#include <compare>
#include <cstdint>

#include "device/backend.hpp"

namespace memlane::detail {

/// Names a stream, or a capture, for good. A stream's handle does not.
struct StreamKey {
  const Backend* backend = nullptr;
  std::uint64_t id = 0;

  auto operator<=>(const StreamKey&) const noexcept = default;
};

}  // namespace memlane::detail
