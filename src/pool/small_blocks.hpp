#pragma once

#include <cstddef>

#include "pool/heap_set.hpp"

namespace memlane::detail {

/// A live block for a small request that its stream's cache did not have ready: from that cache,
/// with a new segment if need be, or at last from any other. Null if there is none. It needs the
/// pool's lock.
[[nodiscard]] Block* take_small(HeapSet& heaps, StreamContext& context, Extent extent,
                                std::size_t requested, Search& search);

}  // namespace memlane::detail
