// Tells AddressSanitizer which bytes of a CPU pool may be used.
//
// Work that was queued before a block's free may still run after it, and after the block's reuse.
// So memory is forbidden only when none is pending.
#pragma once

#include <algorithm>

#include "device/cpu/shadow.hpp"
#include "pool/stream_resolver.hpp"

namespace memlane::detail {

inline void mark_allocated(const PoolState& pool, Address address, std::size_t bytes,
                           const Stream& stream) {
  allow_access(address, bytes);
  if (pool.settings.pass_through || (stream && !pool.backend.known_idle(stream.native()))) return;
  forbid_access(address + bytes,
                align_up(std::max<std::size_t>(bytes, 1), kDefaultAlignment) - bytes);
}

/// It comes before the free.
inline void mark_freed(PoolState& pool, StreamResolver& streams, Address address,
                       const Stream& stream) {
  if (stream) {
    CallContext call;
    streams.for_free(call, stream);  // It rejects another device's stream.
    if (!pool.backend.known_idle(stream.native())) return;
  }
  pool.with_block(address, [&](const Block& block) {
    if (!block.uses && is_known_over(block.stamp)) forbid_access(address, block.requested);
  });
}

}  // namespace memlane::detail
