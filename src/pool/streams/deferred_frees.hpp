#pragma once

#include <initializer_list>

#include "pool/streams/stream_contexts.hpp"

namespace memlane::detail {

/// Freed blocks for which the host had no memory to list the pending work. They are neither live
/// nor free, and wait in intrusive lists. Only the latest tick of each timeline is kept, so each
/// block waits for the work of all of them. Every call needs the pool's lock.
class DeferredFrees {
 public:
  explicit DeferredFrees(StreamContexts& contexts) noexcept : contexts_(contexts) {}

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

  /// `block` is taken, and has left the live blocks of `owner`'s cache; a large one has no owner.
  /// `stamps` are the work that it follows besides its own stamp and uses.
  void add(Block& block, StreamContext* owner, std::initializer_list<Stamp> stamps) noexcept;
  /// Turns them into held blocks, as far as host memory allows. No cache's lock may be held.
  void retry() noexcept;

 private:
  void retry(StreamContext& context);

  StreamContexts& contexts_;
  std::size_t count_ = 0;
};

}  // namespace memlane::detail
