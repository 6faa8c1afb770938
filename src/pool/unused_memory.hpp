// What could be had of the memory that a pool holds and no live block needs. Every call needs the
// pool's lock, and takes a step for each freed block.
#pragma once

#include <cstddef>
#include <optional>

#include "pool/heap_set.hpp"

namespace memlane::detail {

/// Whether a trim would release more after a barrier. It follows a trim.
[[nodiscard]] bool could_release_after_barrier(HeapSet& heaps, Emptier emptier);
/// How much more of the device's memory it would release.
[[nodiscard]] std::size_t releasable_after_barrier(HeapSet& heaps, Emptier emptier);
/// Whether the barrier would leave a hole of that size that the emptier's framework may take.
[[nodiscard]] bool has_hole_after_barrier(HeapSet& heaps, Emptier emptier, std::size_t size);
/// What the users that are no framework have freed.
[[nodiscard]] std::size_t common_unused_bytes(HeapSet& heaps);

/// A size that `HeapSet::take` can serve for `framework`, which may be null, after waits and a
/// trim, if the source has `available` bytes left.
[[nodiscard]] std::size_t largest_request(HeapSet& heaps, std::size_t available,
                                          std::optional<std::size_t> bound, std::size_t alignment,
                                          const Framework* framework, const ReuseCheck& reuse);

}  // namespace memlane::detail
