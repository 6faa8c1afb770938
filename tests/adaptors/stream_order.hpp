#pragma once

#include <cstddef>

#include "kit/rig.hpp"

namespace memlane::testing {

/// Checks that `allocate(stream, bytes)` and `deallocate(stream, pointer, bytes)` pass their stream
/// on: a block with pending work serves the same stream at once, and is safe from another.
template <typename Allocate, typename Deallocate>
void expect_stream_order(const Device& device, Allocate allocate, Deallocate deallocate) {
  constexpr std::size_t kBytes = 4 * kMiB;
  const Stream first(device);
  const Stream second(device);
  void* block = allocate(first, kBytes);
  Stall stall(first);
  queue_fill(first, block, 1, kBytes);
  deallocate(first, block, kBytes);
  EXPECT_EQ(allocate(first, kBytes), block);
  deallocate(first, block, kBytes);

  void* other = allocate(second, kBytes);
  queue_fill(second, other, 2, kBytes);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  first.synchronize();
  EXPECT_TRUE(holds(second, other, 2, kBytes));
  deallocate(second, other, kBytes);
}

}  // namespace memlane::testing
