#pragma once

#include <cstddef>

namespace memlane::detail {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;

}  // namespace memlane::detail
