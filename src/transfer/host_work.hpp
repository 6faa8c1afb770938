// Operations that only the host takes part in.
#pragma once

#include <cstddef>

#include "base/ordered_chunks.hpp"
#include "device/cpu/stores.hpp"
#include "transfer/operation.hpp"

namespace memlane::detail {

/// How much of `total` one thread takes at a time: a power of two.
[[nodiscard]] std::size_t piece_size(std::size_t total) noexcept;

/// Whether `total` is worth the thread pool's help.
[[nodiscard]] bool is_worth_threads(std::size_t total) noexcept;

/// Streaming, if so many bytes would not stay in the cache anyway.
[[nodiscard]] Stores stores_for(std::size_t total) noexcept;

/// Calls `piece(offset, bytes)` over all of `total`, on several threads if that is large. The
/// offsets are multiples of 4 KiB. Returns as `Operation::run` does. Zero for `piece_bytes` or
/// `threads` means the usual.
template <typename Piece>
std::size_t run_on_host(std::size_t total, const Progress& progress, Piece piece,
                        std::size_t piece_bytes = 0, std::size_t threads = 0) {
  if (!is_worth_threads(total)) {
    piece(0, total);
    return total;
  }
  const OrderedChunks::Piece each = std::ref(piece);
  if (piece_bytes == 0) piece_bytes = piece_size(total);
  return OrderedChunks(total, piece_bytes, each, threads).run([&](std::size_t done) {
    progress.report(done);
    return !progress.must_stop();
  });
}

}  // namespace memlane::detail
