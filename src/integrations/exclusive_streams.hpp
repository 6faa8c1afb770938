#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include <memlane/detail/framework.hpp>

#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

/// One framework's streams in a pool, and its frees, which name no stream. It is thread-safe.
class ExclusiveStreams {
 public:
  ExclusiveStreams(PoolCore& core, const Framework& framework) noexcept;

  /// This framework's context for the stream. It lasts as long as the pool, even if the stream is
  /// destroyed. The pool's lock is taken unless this thread has used the stream lately.
  [[nodiscard]] StreamContext& context_of(NativeStream stream);
  /// Whether calls may take the fast paths, which know nothing of debugging or pass-through.
  [[nodiscard]] bool is_plain() const noexcept {
    return !core_.debug.is_on() && !core_.state.settings.pass_through &&
           !core_.state.backend.is_lost();
  }

  // Both give nothing for a pointer that is not the start of one of the framework's blocks.
  [[nodiscard]] OwnedBlock find(const void* pointer) const;
  /// Frees the block on the stream that allocated it. If `current` is capturing, the block is also
  /// held for that graph.
  OwnedBlock deallocate(void* pointer, StreamRef current);

 private:
  [[nodiscard]] StreamContext& open(NativeStream stream);
  [[nodiscard]] bool is_capturing(const StreamContext& context, StreamRef stream) const noexcept;

  PoolCore& core_;
  const Framework& framework_;
  const std::uint64_t serial_;  // Keys the threads' caches. Unlike `this`, it is never reused.
  std::unordered_map<std::uint64_t, StreamContext*> by_handle_;  // Under the pool's lock.
};

/// As `record_use`, for work on any stream: the block serves again only after a barrier.
void hold_until_barrier(PoolCore& core, const void* pointer);

}  // namespace memlane::detail::framework
