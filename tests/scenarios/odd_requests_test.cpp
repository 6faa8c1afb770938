// Sizes that wrap, sizes of zero, alignments, and more than there is.
#include <algorithm>
#include <set>
#include <thread>

#include <memlane/error.hpp>

#include "kit/throws.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

using OddRequests = Scenario;

TEST_P(OddRequests, ASizeThatWouldWrapIsRefusedAndChangesNothing) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  void* block = filled_block(pool, stream, 1, kSmallBlock);
  const PoolStats before = pool.stats();
  for (const std::size_t bytes : {SIZE_MAX, SIZE_MAX - 3, SIZE_MAX - 255, SIZE_MAX - 2 * kMiB,
                                  SIZE_MAX / 2 + 1, SIZE_MAX / 2}) {
    for (const std::size_t alignment : {kDefaultAlignment, 4 * kMiB, SIZE_MAX / 2 + 1}) {
      EXPECT_TRUE(throws<std::exception>([&] { return pool.allocate(bytes, stream, alignment); },
                                         {"allocate"}));
    }
    EXPECT_TRUE(throws<std::exception>([&] { return pool.allocate(bytes); },
                                       {"allocate", std::to_string(bytes)}));
  }
  const PoolStats after = pool.stats();
  EXPECT_EQ(after.live_bytes, before.live_bytes);
  EXPECT_EQ(after.live_blocks, before.live_blocks);
  EXPECT_EQ(after.reserved_bytes, before.reserved_bytes);
  EXPECT_EQ(after.peak_live_bytes, before.peak_live_bytes);
  EXPECT_EQ(after.peak_reserved_bytes, before.peak_reserved_bytes);
  EXPECT_TRUE(holds(stream, block, 1, kSmallBlock));
}

TEST_P(OddRequests, EmptyBlocksHeldByManyThreadsAreDistinct) {
  constexpr std::size_t kThreads = 4;
  constexpr std::size_t kEach = 200;
  const Pool pool = new_pool();
  const SortedStream shared = new_stream();
  std::vector<void*> blocks(kThreads * kEach);
  const auto on_every_thread = [&](auto step) {
    std::vector<std::jthread> threads;
    for (std::size_t first = 0; first < blocks.size(); first += kEach) {
      threads.emplace_back([&, first] {
        const SortedStream own = new_stream();
        for (std::size_t index = first; index < first + kEach; ++index) {
          step(blocks[index], index % 2 == 0 ? own : shared);
        }
      });
    }
  };
  on_every_thread([&](void*& block, const Stream& stream) { block = pool.allocate(0, stream); });
  EXPECT_EQ(std::set(blocks.begin(), blocks.end()).size(), blocks.size());
  EXPECT_EQ(std::ranges::count(blocks, nullptr), 0);
  EXPECT_EQ(pool.stats().live_blocks, blocks.size());
  EXPECT_EQ(pool.stats().live_bytes, 0U);
  on_every_thread([&](void* block, const Stream& stream) { pool.deallocate(block, stream); });
  EXPECT_EQ(pool.stats().live_blocks, 0U);
  EXPECT_EQ(pool.stats().live_bytes, 0U);
}

TEST_P(OddRequests, AnAlignmentHoldsAfterABlockThatSpoilsIt) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  for (const std::size_t alignment : {std::size_t{512}, 4 * kKiB, kMiB, 8 * kMiB}) {
    for (const std::size_t bytes : {std::size_t{512}, kMiB + 256}) {
      void* spoiler = filled_block(pool, stream, 1, sizeof(int));
      pool.deallocate(pool.allocate(bytes, stream), stream);  // A cached block of the same size.
      void* block = pool.allocate(bytes, stream, alignment);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % alignment, 0U) << bytes << " bytes";
      queue_fill(stream, block, 2, bytes);
      EXPECT_TRUE(holds(stream, block, 2, bytes));
      EXPECT_TRUE(holds(stream, spoiler, 1, sizeof(int)));
      pool.deallocate(block, stream);
    }
  }
}

TEST_P(OddRequests, MoreThanTheMachineHasLeavesNoErrorBehind) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  const std::size_t bytes = device().mem_info().total + Device::cpu().mem_info().total + kGiB;
  void* before = filled_block(pool, stream, 1, kMiB);
  EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(bytes, stream); },
                                  {std::to_string(bytes), to_string(device())}));
  QueuedChecks checks(device());
  checks.queue(stream, before, 1, kMiB);
  EXPECT_TRUE(holds(stream, filled_block(pool, stream, 2, kMiB), 2, kMiB));
  EXPECT_EQ(checks.failures(), 0U);
  EXPECT_EQ(pool.stats().live_bytes, 2 * kMiB);
  EXPECT_EQ(pool.stats().failed_allocations, 1U);
}

MEMLANE_SCENARIO_IN(OddRequests, every_setting());

}  // namespace
}  // namespace memlane::testing
