// JAX takes from the other frameworks' caches with memory to spare. That is safe only while no
// graph and no created context could still be using what they have freed, which the shim alone can
// see.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/sizes.hpp"

namespace memlane::detail {
class PoolCore;
}

namespace memlane::detail::shim {

/// Less than this stays where it is, so that frameworks that take turns quickly keep their own.
inline constexpr std::size_t kLeastHandedOver = 256 * kMiB;

/// From now on the frameworks keep their caches until memory runs out.
void end_handovers() noexcept;
/// The caller is about to capture or instantiate a graph, which ends them unless it is JAX's own.
void note_graph();

/// The program is about to make a new page, so a pool that is mostly idle gives its own up.
void make_room_beside_pools(int device);

/// What a framework has freed serves no other stream until the device has been waited for. This
/// makes that wait, if much is withheld and the pool has less than `bytes` idle besides.
void free_withheld(PoolCore& pool, std::size_t bytes) noexcept;
/// How often the pool has taken memory from the driver.
[[nodiscard]] std::uint64_t growths_of(PoolCore& pool) noexcept;

}  // namespace memlane::detail::shim
