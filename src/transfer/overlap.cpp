#include "transfer/overlap.hpp"

#include <algorithm>

#include "transfer/operation.hpp"
#include "transfer/scratch.hpp"

namespace memlane::detail {
namespace {

/// Up to this many launches cost less than a second pass through scratch memory.
constexpr std::size_t kMaxDirectPieces = 4;

/// Calls `copy(offset, bytes)` for each piece, in the order that reads a byte before it is
/// overwritten.
template <typename Copy>
void for_each_piece(const Endpoint& to, const Endpoint& from, std::size_t bytes, std::size_t piece,
                    Copy copy) {
  const bool from_the_end = to.address() > from.address();
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t length = std::min(piece, bytes - done);
    copy(from_the_end ? bytes - done - length : done, length);
    done += length;
  }
}

}  // namespace

void queue_move_within_gpu(const Endpoint& to, const Endpoint& from, std::size_t bytes,
                           const Stream& stream) {
  Gpu& gpu = gpu_of(stream);
  const auto [low, high] = std::minmax({to.address(), from.address()});
  const std::size_t shift = high - low;
  if (shift == 0) return;

  // A piece no longer than the shift does not overlap its own destination.
  if (shift >= kMovePieceBytes || bytes <= shift * kMaxDirectPieces) {
    return for_each_piece(to, from, bytes, shift, [&](std::size_t offset, std::size_t length) {
      gpu.copy(to.location(offset), from.location(offset), length, stream.native());
    });
  }

  const Scratch scratch(std::min(bytes, kMovePieceBytes), gpu, stream);
  const Endpoint& between = scratch.place();
  for_each_piece(to, from, bytes, kMovePieceBytes, [&](std::size_t offset, std::size_t length) {
    gpu.copy(between.location(), from.location(offset), length, stream.native());
    // The driver may read pageable memory at the call, ahead of the copy that fills it.
    if (!between.is_locked()) gpu.synchronize(stream.native());
    gpu.copy(to.location(offset), between.location(), length, stream.native());
  });
}

}  // namespace memlane::detail
