// `memmove` for GPU memory, which the driver lacks.
#pragma once

#include <cstddef>

#include <memlane/stream.hpp>

#include "transfer/endpoint.hpp"

namespace memlane::detail {

/// The most scratch memory that a move takes. At this size a piece outlasts its launch, and the
/// scratch stays in the GPU's cache.
inline constexpr std::size_t kMovePieceBytes = std::size_t{4} << 20;

/// Queues a copy between overlapping ranges on a stream of their GPU. If the GPU has no memory to
/// spare, it goes through the host and blocks.
void queue_move_within_gpu(const Endpoint& to, const Endpoint& from, std::size_t bytes,
                           const Stream& stream);

}  // namespace memlane::detail
