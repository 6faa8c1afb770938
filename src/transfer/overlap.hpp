// `memmove` for GPU memory, which the driver lacks.
#pragma once

#include <cstddef>

#include <memlane/stream.hpp>

#include "transfer/endpoint.hpp"

namespace memlane::detail {

/// The most scratch memory that a move takes. At this size a piece outlasts its launch, and the
/// scratch stays in the GPU's cache.
inline constexpr std::size_t kMovePieceBytes = std::size_t{4} << 20;

/// Whether two ranges of the same length share a byte.
[[nodiscard]] bool overlaps(const void* first, const void* second, std::size_t bytes) noexcept;

/// Copies between overlapping ranges on a stream of their GPU, and waits for it. It works even
/// when the GPU has no memory to spare.
void move_within_gpu(const Endpoint& to, const Endpoint& from, std::size_t bytes,
                     const Stream& stream);

}  // namespace memlane::detail
