// The other streams that a framework says are using a block.
#pragma once

#include <algorithm>
#include <vector>

#include <memlane/detail/framework.hpp>

#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

/// The framework's handle as the pool names it.
[[nodiscard]] inline NativeStream native_of(NativeStream handle) noexcept {
  return handle != nullptr ? handle : handle_of(DefaultStream::legacy);
}

/// Whether the pool can follow the stream by itself, at any later time. It cannot follow a
/// created context's streams, nor a green one's null stream, which has no handle.
[[nodiscard]] bool can_be_kept(StreamRef stream);

/// `Pool::record_use` on the frameworks' terms: no graph holds the block for it, so any thread may
/// call it while another captures the stream.
void record_use(const Pool& pool, const void* pointer, const Stream& stream);

/// Holds back the block for the work that `stream` has queued so far. The stream is alive, and the
/// framework's own allocator would record an event on it now too.
void record_use_now(const Pool& pool, const void* pointer, StreamRef stream);

/// `record_use_now` for each. If that fails, the block is held until a barrier.
void record_uses_at_free(const Pool& pool, const void* pointer,
                         const std::vector<StreamRef>& streams);

/// If the stream is being captured, that graph keeps the block. It may be of any context.
void keep_for_capture(const Pool& pool, const void* pointer, StreamRef stream);
/// The same for a thread that has just queued work there, which need not see if the capture ends.
void keep_for_own_capture(const Pool& pool, const void* pointer, StreamRef stream);

/// As `record_use`, for work on any stream: the block serves again only after a barrier.
void hold_until_barrier(PoolCore& core, const void* pointer);

inline void add_once(std::vector<StreamRef>& streams, StreamRef stream) {
  const auto is_same = [&](const StreamRef& other) {
    return other.gpu == stream.gpu && other.handle == stream.handle;
  };
  if (std::ranges::none_of(streams, is_same)) streams.push_back(stream);
}

}  // namespace memlane::detail::framework
