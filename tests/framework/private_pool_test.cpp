// The private pools behind PyTorch's graphs and `MemPool`.
#include <random>

#include <memlane/error.hpp>

#include "framework/fixture.hpp"
#include "kit/graph.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

constexpr PoolId kPool{0, 1};
constexpr std::size_t kBlock = 6 * kMiB;

bool every_stream(NativeStream /*stream*/) { return true; }

class PrivatePools : public BackendTest {};

TEST_P(PrivatePools, KeepAGraphsScratchUntilTheyAreReleased) {
  const Stream stream(device());
  GpuAllocator allocator{Pool(device())};
  allocator.begin_route(kPool, every_stream);
  Graph graph(stream);
  const BlockInfo scratch = filled(allocator, stream, 1, kBlock);
  allocator.deallocate(pointer_of(scratch));
  EXPECT_EQ(filled(allocator, stream, 1, kBlock).address, scratch.address);
  allocator.deallocate(pointer_of(scratch));
  allocator.release_cached();
  ASSERT_TRUE(graph.end());
  allocator.end_route(kPool);

  allocator.release_cached();
  const BlockInfo later = filled(allocator, stream, 2, kBlock);
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, later, 2));
  allocator.deallocate(pointer_of(later));

  const Stream elsewhere(device());
  graph.launch(elsewhere);
  allocator.release_pool(kPool);
  allocator.release_cached();
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
}

TEST_P(PrivatePools, HoldABlockThatABranchUsesUntilTheCaptureEnds) {
  const Stream origin(device());
  const Stream branch(device());
  GpuAllocator allocator{Pool(device())};
  allocator.begin_route(kPool, every_stream);
  Graph graph(origin);
  const BlockInfo first = allocator.allocate(kBlock, lasting(origin));
  branch.wait(origin.record());
  allocator.record_stream(pointer_of(first), lasting(branch));
  queue_fill(branch, pointer_of(first), 1, kBlock);
  allocator.deallocate(pointer_of(first));
  EXPECT_FALSE(overlap(first, filled(allocator, origin, 2, kBlock)));
  origin.wait(branch.record());
  ASSERT_TRUE(graph.end());
  allocator.end_route(kPool);

  branch.synchronize();
  allocator.begin_route(kPool, every_stream);
  EXPECT_EQ(allocator.allocate(kBlock, lasting(origin)).address, first.address);
}

TEST_P(PrivatePools, GrowInPlaceForEverLargerBlocks) {
  const Stream stream(device());
  GpuAllocator allocator{Pool(device())};
  allocator.begin_route(kPool, every_stream);
  for (std::size_t bytes = 3 * kMiB; bytes <= 60 * kMiB; bytes += 3 * kMiB) {
    allocator.deallocate(pointer_of(allocator.allocate(bytes, lasting(stream))));
  }
  EXPECT_TRUE(holds(stream, filled(allocator, stream, 1, 60 * kMiB), 1));
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 60 * kMiB);
}

TEST_P(PrivatePools, RestoreALayoutAtItsAddresses) {
  const Stream stream(device());
  GpuAllocator allocator{Pool(device())};
  allocator.begin_route(kPool, every_stream);
  std::mt19937 random(1);
  std::vector<std::vector<BlockInfo>> layouts{{}};
  for (int round = 0; round != 40; ++round) {
    const std::vector<BlockInfo> layout = layouts[random() % layouts.size()];
    const std::size_t live_before = allocator.live_blocks(kPool).size();
    EXPECT_EQ(allocator.restore(kPool, layout).size(), live_before);
    std::vector<BlockInfo> live;
    for (const BlockInfo& block : layout) {
      ASSERT_EQ(allocator.find(pointer_of(block)).value().size, block.size);
      random() % 3 == 0 ? void(allocator.deallocate(pointer_of(block))) : live.push_back(block);
    }
    for (int count = 0; count != 4; ++count) {
      const BlockInfo fresh = allocator.allocate(1 + random() % (2 * kMiB), lasting(stream));
      for (const BlockInfo& block : live) ASSERT_FALSE(overlap(fresh, block));
      live.push_back(fresh);
    }
    layouts.push_back(allocator.live_blocks(kPool));

    std::size_t listed = 0;
    for (const auto& segment : allocator.segments()) {
      std::uintptr_t end = segment.address;
      for (const BlockInfo& block : segment.blocks) {
        ASSERT_EQ(std::exchange(end, block.address + block.size), block.address);
        listed += block.requested != 0 ? 1 : 0;
      }
      ASSERT_EQ(end, segment.address + segment.size);
    }
    ASSERT_EQ(listed, live.size());
  }
  const BlockInfo twice = layouts.back().front();
  EXPECT_TRUE(throws<std::invalid_argument>([&] { allocator.restore(kPool, {twice, twice}); }));
  EXPECT_EQ(allocator.live_blocks(kPool).size(), layouts.back().size());
}

TEST_P(PrivatePools, TakeSegmentsFromTheUsersSourceAndAnnounceThem) {
  const Stream stream(device());
  const Pool theirs(device());
  GpuAllocator allocator{Pool(device())};
  std::vector<bool> announced;
  allocator.set_observer(
      [&](const auto& /*segment*/, bool is_new) { announced.push_back(is_new); });
  allocator.retain_pool(
      kPool, {[&](std::size_t bytes) { return bytes > kBlock ? nullptr : theirs.allocate(bytes); },
              [&](void* pointer) { theirs.deallocate(pointer); }});
  allocator.set_unsplit(kPool);
  allocator.begin_route(kPool, every_stream);
  const BlockInfo first = filled(allocator, stream, 1, 100);
  const BlockInfo second = filled(allocator, stream, 2, 100);
  EXPECT_TRUE(throws<OutOfMemory>([&] { return allocator.allocate(2 * kBlock, lasting(stream)); }));
  allocator.end_route(kPool);
  allocator.release_pool(kPool);
  EXPECT_TRUE(theirs.owns(pointer_of(first)) && theirs.owns(pointer_of(second)));
  EXPECT_EQ(allocator.stats().reserved_bytes.current, 4 * kMiB);

  allocator.deallocate(pointer_of(first));
  allocator.release_cached();
  EXPECT_EQ(theirs.stats().live_blocks, 2U);
  EXPECT_NE(allocator.segments().front().number, allocator.segments().back().number);
  allocator.release_pool(kPool);
  allocator.release_cached(kPool);
  EXPECT_EQ(theirs.stats().live_blocks, 1U);
  EXPECT_TRUE(holds(stream, second, 2));
  EXPECT_EQ(announced, (std::vector{true, true, false}));
}

TEST_P(PrivatePools, GoWithoutEmptyingTheSharedPool) {
  const Stream stream(device());
  GpuAllocator allocator{Pool(device())};
  const BlockInfo shared = allocator.allocate(40 * kMiB, lasting(stream));
  allocator.begin_route(kPool, every_stream);
  allocator.deallocate(pointer_of(allocator.allocate(kBlock, lasting(stream))));
  allocator.end_route(kPool);
  allocator.release_pool(kPool);
  allocator.deallocate(pointer_of(shared));
  allocator.release_cached(kPool);
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 40 * kMiB);
}

TEST_P(PrivatePools, GiveWayWhenMemoryRunsOutOnlyIfLendingOrReleased) {
  const Stream stream(device());
  GpuAllocator allocator(Pool(device(), {.limit = 64 * kMiB}));
  const auto request = [&] { return allocator.allocate(40 * kMiB, lasting(stream)); };
  allocator.begin_route(kPool, every_stream);
  allocator.deallocate(pointer_of(request()));
  allocator.end_route(kPool);
  EXPECT_TRUE(throws<OutOfMemory>(request));

  allocator.set_lends(kPool, true);
  allocator.begin_route({0, 2}, every_stream);
  EXPECT_TRUE(throws<OutOfMemory>(request));
  allocator.end_route({0, 2});
  const BlockInfo lent = request();
  EXPECT_EQ(lent.pool, kPool);
  allocator.deallocate(pointer_of(lent));
  allocator.set_lends(kPool, false);
  allocator.release_pool(kPool);
  EXPECT_EQ(request().pool, PoolId{});
}

MEMLANE_TEST_ON(PrivatePools, gpu_only());

}  // namespace
}  // namespace memlane::testing
