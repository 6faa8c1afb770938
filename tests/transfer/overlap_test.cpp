// Overlapping copies, on each side of the thresholds between their routes.
#include "transfer/overlap.hpp"

#include <cstring>

#include "memory/buffer_checks.hpp"

namespace memlane::testing {
namespace {

using detail::kMovePieceBytes;

constexpr std::size_t kGuard = 13;

class Overlap : public BackendTest {
 protected:
  /// Shifts `bytes` up and back down, and compares with `memmove` after each.
  static void expect_memmove(const DeviceMemory& buffer, std::size_t bytes, std::size_t shift) {
    Bytes expected = random_bytes(bytes + shift + 2 * kGuard, 1);
    const MemoryView view = buffer.view(0, expected.size());
    view.copy_from_host(expected);
    for (const bool upwards : {true, false}) {
      const std::size_t from = kGuard + (upwards ? 0 : shift);
      const std::size_t to = kGuard + (upwards ? shift : 0);
      view.copy_from(buffer, from, to, bytes);
      std::memmove(&expected[to], &expected[from], bytes);
      EXPECT_TRUE(contains(view, expected)) << bytes << " bytes from " << from << " to " << to;
    }
  }
};
MEMLANE_TEST_ON(Overlap, every_kind());

TEST_P(Overlap, SmallCopiesBehaveLikeMemmove) {
  const DeviceMemory buffer(4096, device(), {.kind = kind()});
  for (const std::size_t shift : {0, 1, 249, 250, 251, 999, 1000}) {
    expect_memmove(buffer, 1000, shift);
  }
}

class GpuOverlap : public Overlap {};
MEMLANE_TEST_ON(GpuOverlap, gpu_only());

TEST_P(GpuOverlap, CopiesOfSeveralPiecesBehaveLikeMemmove) {
  const DeviceMemory buffer(4 * kMovePieceBytes, device());
  expect_memmove(buffer, kMovePieceBytes, 3);
  expect_memmove(buffer, 2 * kMovePieceBytes + 1, 3);
  expect_memmove(buffer, 2 * kMovePieceBytes + 1, kMovePieceBytes);
}

TEST_P(GpuOverlap, ScratchMemoryIsGivenBack) {
  const DeviceMemory buffer(4096, device());
  const std::size_t live = device().pool().stats().live_bytes;
  expect_memmove(buffer, 1000, 1);
  EXPECT_EQ(device().pool().stats().live_bytes, live);
}

TEST_P(GpuOverlap, WorksWhenThePoolHasNoScratchMemory) {
  const DeviceMemory buffer(2 * kMovePieceBytes, device(), {.pool = Pool(device())});
  const Pool pool = device().pool();
  const auto limit = pool.limit();
  device().default_stream().synchronize();
  pool.set_limit(0);
  expect_memmove(buffer, kMovePieceBytes + 5, 3);
  pool.set_limit(limit);
}

}  // namespace
}  // namespace memlane::testing
