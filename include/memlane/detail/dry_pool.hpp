// A pool with no memory behind it, for replaying traces. It is not public API.
#pragma once

#include <cstddef>

#include <memlane/export.hpp>
#include <memlane/pool.hpp>

namespace memlane::detail {

inline constexpr std::size_t kDryPoolCapacity = std::size_t{4} << 40;

/// Takes the CPU's streams, and places blocks as on a GPU. Its addresses are only numbers, and it
/// asks the system for nothing, so the machine's memory and overcommit rules do not matter.
[[nodiscard]] MEMLANE_API Pool make_dry_pool(PoolOptions options);

}  // namespace memlane::detail
