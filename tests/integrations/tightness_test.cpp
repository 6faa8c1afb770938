// What a framework's stream has freed serves it in any size of block, with no wait for the device.
#include <vector>

#include <memlane/detail/dry_pool.hpp>
#include <memlane/detail/validate.hpp>

#include "integrations/fixture.hpp"

namespace memlane::testing {
namespace {

std::vector<BlockInfo> allocate_many(FrameworkAllocator& allocator, const Stream& stream,
                                     std::size_t total, std::size_t each) {
  std::vector<BlockInfo> blocks(total / each);
  for (BlockInfo& block : blocks) block = allocator.allocate(each, stream.native());
  return blocks;
}

void free_all(FrameworkAllocator& allocator, const Stream& stream,
              const std::vector<BlockInfo>& blocks) {
  for (const BlockInfo& block : blocks) {
    EXPECT_TRUE(allocator.deallocate(pointer_of(block), lasting(stream)));
  }
}

TEST(FrameworkTightness, SmallBlocksFillWhatLargeOnesLeftUpToABound) {
  FrameworkAllocator allocator(detail::make_dry_pool({}));
  const Stream stream(Device::cpu());
  free_all(allocator, stream, allocate_many(allocator, stream, 2 * kGiB, 128 * kMiB));
  const auto small = allocate_many(allocator, stream, 320 * kMiB, kMiB / 2);
  EXPECT_LE(allocator.pool().stats().reserved_bytes, 2 * kGiB + 32 * kMiB);
  detail::validate(allocator.pool());
  free_all(allocator, stream, small);

  const auto more = allocate_many(allocator, stream, 2 * kGiB, kMiB / 2);
  for (std::size_t at = 0; at != more.size(); ++at) {
    if (at % 32 != 0) allocator.deallocate(pointer_of(more[at]), lasting(stream));
  }
  allocator.release_cached();
  EXPECT_LE(allocator.pool().stats().reserved_bytes, 768 * kMiB);
}

TEST(FrameworkTightness, ALargeBlockTakesTheScatteredPagesThatMediumOnesLeft) {
  FrameworkAllocator allocator(detail::make_dry_pool({}));
  const Stream stream(Device::cpu());
  const auto medium = allocate_many(allocator, stream, 4 * kGiB, 8 * kMiB);
  for (std::size_t at = 0; at < medium.size(); at += 2) {
    allocator.deallocate(pointer_of(medium[at]), lasting(stream));
  }
  static_cast<void>(allocator.allocate(kGiB, stream.native()));
  EXPECT_LE(allocator.pool().stats().reserved_bytes, 4 * kGiB + 96 * kMiB);
  detail::validate(allocator.pool());
}

class FrameworkSteps : public BackendTest {};

TEST_P(FrameworkSteps, KeepTheirBytesWhenTheCacheIsEmptiedAfterEach) {
  constexpr std::size_t kBlock = 72 * kMiB;
  constexpr std::size_t kTag = 256;
  if (device().mem_info().free < 12 * kBlock * 2) GTEST_SKIP() << "the device is too small";
  FrameworkAllocator allocator{Pool(device())};
  const Stream stream(device());
  const auto last_bytes = [](const BlockInfo& block) {
    return reinterpret_cast<void*>(block.address + block.size - kTag);
  };
  std::vector<std::uint64_t> calls;
  for (int step = 0; step != 4; ++step) {
    const std::uint64_t before = allocator.pool().stats().driver_calls;
    auto blocks = allocate_many(allocator, stream, 8 * kBlock, kBlock);
    free_all(allocator, stream, {blocks[0], blocks[1], blocks[4], blocks[5], blocks[6]});
    blocks = {blocks[2], blocks[3], blocks[7], allocator.allocate(4 * kBlock, stream.native())};
    std::uint8_t value = 0;
    for (const BlockInfo& block : blocks) {
      queue_fill(stream, pointer_of(block), ++value, kTag);
      queue_fill(stream, last_bytes(block), ++value, kTag);
    }
    value = 0;
    for (const BlockInfo& block : blocks) {
      EXPECT_TRUE(holds(stream, pointer_of(block), ++value, kTag));
      EXPECT_TRUE(holds(stream, last_bytes(block), ++value, kTag));
    }
    free_all(allocator, stream, blocks);
    allocator.release_cached();
    EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
    calls.push_back(allocator.pool().stats().driver_calls - before);
  }
  EXPECT_LT(calls.back(), calls.front() / 3);
}

MEMLANE_TEST_ON(FrameworkSteps, gpu_only());

}  // namespace
}  // namespace memlane::testing
