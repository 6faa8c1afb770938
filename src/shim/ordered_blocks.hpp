// JAX's `cuda_async` allocator takes each buffer from the device's default memory pool, in the
// order of its stream. Those come from memlane's default pool instead, which the plug-ins use too.
// It is done only where XLA_PYTHON_CLIENT_ALLOCATOR asks for that allocator, since such a block is
// a part of a larger mapping, which another program might ask about. Every call is thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

#include "shim/calls.hpp"
#include "shim/shortage.hpp"

namespace memlane::detail::shim {

/// Set before the first such block is given out.
inline constinit std::atomic<bool> has_ordered_blocks{false};

/// Null if the request is the driver's to answer.
[[nodiscard]] std::optional<CUresult> allocate_ordered(CUdeviceptr* address, std::size_t bytes,
                                                       CUmemoryPool source, CUstream stream);
/// False unless a live block of these starts there. It is freed after the work queued on `stream`.
[[nodiscard]] bool free_ordered(CUdeviceptr address, CUstream stream);

/// JAX opens that pool to its other GPUs before its first buffer. The driver then makes them all.
CUresult open_pool_to_peers(Untyped real, Word a, Word b, Word c, Word d, Word e, Word f);

template <NullStream Null>
CUresult allocate_from_pool(Real<CUdeviceptr*, std::size_t, CUmemoryPool, CUstream> real,
                            CUdeviceptr* address, std::size_t bytes, CUmemoryPool source,
                            CUstream stream) {
  if (const auto result = allocate_ordered(address, bytes, source, stream_meant(stream, Null))) {
    return *result;
  }
  return with_cache_given_back({bytes}, [&] { return real(address, bytes, source, stream); });
}

}  // namespace memlane::detail::shim
