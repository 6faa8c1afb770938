#pragma once

#include <initializer_list>

#include "pool/streams/stream_contexts.hpp"

namespace memlane::detail {

/// Freed blocks for which the host had no memory to list the pending work. They are neither live
/// nor free, and wait in lists that need none. So do their stamps, which are merged: each block
/// follows the frees of all. Every call needs the pool's lock.
class DeferredFrees {
 public:
  explicit DeferredFrees(StreamContexts& contexts) noexcept : contexts_(contexts) {}

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

  /// `block` is taken, and has left the live blocks of `owner`'s cache; a large one has no owner.
  /// `stamps` are the work that it follows besides its own stamp and uses.
  void add(Block& block, StreamContext* owner, std::initializer_list<Stamp> stamps) noexcept;
  /// Makes as many as it can held blocks. No cache's lock is held.
  void retry() noexcept;

 private:
  void retry(StreamContext& context);

  StreamContexts& contexts_;
  std::size_t count_ = 0;
};

}  // namespace memlane::detail
