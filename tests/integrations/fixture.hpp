#pragma once

#include <memlane/detail/framework.hpp>

#include "kit/rig.hpp"
#include "pool/pool_core.hpp"

namespace memlane::testing {

using detail::framework::BlockInfo;
using detail::framework::release_cached;
using FrameworkAllocator = detail::framework::Allocator;
using detail::framework::StreamRef;

inline StreamRef lasting(const Stream& stream) {
  return {stream.device().index(), stream.native(), true};
}

/// As a request makes that would otherwise fail: it takes what any framework has freed.
inline void pass_barrier(const Pool& pool) {
  pool.core().reclaimer.pass_barrier(detail::kFromAllFrameworks);
}

inline void* pointer_of(const BlockInfo& block) { return reinterpret_cast<void*>(block.address); }

inline bool overlap(const BlockInfo& left, const BlockInfo& right) {
  return left.address < right.address + right.size && right.address < left.address + left.size;
}

inline BlockInfo filled(FrameworkAllocator& allocator, const Stream& stream, std::uint8_t value,
                        std::size_t bytes) {
  const BlockInfo block = allocator.allocate(bytes, stream.native());
  queue_fill(stream, pointer_of(block), value, bytes);
  return block;
}

inline ::testing::AssertionResult holds(const Stream& stream, const BlockInfo& block,
                                        std::uint8_t value) {
  return holds(stream, pointer_of(block), value, block.requested);
}

}  // namespace memlane::testing
