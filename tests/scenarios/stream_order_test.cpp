// Memory that changes hands while work on it is still queued.
#include <atomic>
#include <thread>

#include <memlane/device_memory.hpp>

#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

class HandOver : public Scenario {
 protected:
  /// Fills a pool with neighbours of `unit` bytes and frees them under a stalled write. A second
  /// stream takes two and a half of them, and a third stream one and a half.
  static void pass_through_three_streams(std::size_t limit, std::size_t unit) {
    const Pool pool = new_pool(limit);
    const SortedStream first = new_stream();
    const SortedStream second = new_stream();
    const SortedStream third = new_stream();
    pool.deallocate(pool.allocate(4 * unit, first), first);  // Chunks merge only within themselves.
    const std::vector<void*> neighbours = exhaust(pool, first, 0, unit);
    ASSERT_GE(neighbours.size(), 4U);

    Stall stall(first);
    for (void* block : neighbours) queue_fill(first, block, 1, unit);
    for (void* block : neighbours) pool.deallocate(block, first);
    void* merged = filled_block(pool, second, 2, unit * 5 / 2);
    void* remainder = filled_block(pool, third, 3, unit * 3 / 2);
    EXPECT_TRUE(stall.is_holding());
    EXPECT_FALSE(third->record().ready());
    stall.release();

    first->synchronize();
    EXPECT_TRUE(holds(second, merged, 2, unit * 5 / 2));
    EXPECT_TRUE(holds(third, remainder, 3, unit * 3 / 2));
  }
};

TEST_P(HandOver, TheWaitFollowsLargeBlocksThroughAMergeAndASplit) {
  pass_through_three_streams(16 * kMiB, 4 * kMiB);
}

TEST_P(HandOver, TheWaitFollowsSmallBlocksThroughAMergeAndASplit) {
  pass_through_three_streams(4 * kMiB, 128 * kKiB);
}

TEST_P(HandOver, TheWaitSurvivesAnOwnerThatQueuesNothing) {
  const Pool pool = new_pool(kLargeBlock);
  const SortedStream first = new_stream();
  const SortedStream second = new_stream();
  const SortedStream third = new_stream();
  Stall stall(first);
  pool.deallocate(filled_block(pool, first, 1, kLargeBlock), first);
  pool.deallocate(pool.allocate(kLargeBlock, second), second);
  void* block = filled_block(pool, third, 3, kLargeBlock);
  EXPECT_TRUE(stall.is_holding());
  EXPECT_FALSE(third->record().ready());
  stall.release();
  first->synchronize();
  EXPECT_TRUE(holds(third, block, 3, kLargeBlock));
}

TEST_P(HandOver, AReclaimDoesNotWaitForAStreamThatItDoesNotNeed) {
  const Pool pool = new_pool();
  const SortedStream stranger = new_stream();
  const SortedStream idle = new_stream();
  const SortedStream asker = new_stream();
  void* small = pool.allocate(kSmallBlock, stranger);
  pool.deallocate(filled_block(pool, idle, 1, kLargeBlock), idle);
  idle->synchronize();
  pool.set_limit(pool.stats().reserved_bytes);

  std::atomic<bool> returned = false;
  stranger->enqueue([&] { EXPECT_TRUE(eventually([&] { return returned.load(); })); });
  pool.deallocate(small, stranger);
  void* block = filled_block(pool, asker, 2, kLargeBlock);
  EXPECT_TRUE(holds(asker, block, 2, kLargeBlock));
  returned = true;
  stranger->synchronize();
  EXPECT_EQ(pool.stats().host_waits, 0U);
}

TEST_P(HandOver, WorkQueuedAfterAFreeHoldsUpNoOtherStream) {
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    const Pool pool = new_pool();
    const SortedStream first = new_stream();
    const SortedStream second = new_stream();
    pool.deallocate(filled_block(pool, first, 1, bytes), first);
    first->synchronize();
    const Stall stall(first);
    EXPECT_TRUE(holds(second, filled_block(pool, second, 2, bytes), 2, bytes));
    EXPECT_TRUE(stall.is_holding());
  }
}

TEST_P(HandOver, ATrimRightAfterAFreeLeavesTheQueuedWriteItsMemory) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  QueuedChecks checks(device());
  // Only the GPU's pages are quick to make and to fill.
  const bool is_quick = GetParam().pool == PoolSort::gpu_pages;
  const std::size_t rounds = is_quick ? 200 : 4;
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::size_t bytes = (is_quick ? 56 * kMiB : kLargeBlock) + round * 4 * kKiB;
    const auto tag = static_cast<std::uint8_t>(round);
    void* block = filled_block(pool, stream, tag, bytes);
    checks.queue(stream, block, tag, bytes);
    pool.deallocate(block, stream);
    pool.trim();
  }
  stream->synchronize();
  EXPECT_EQ(checks.failures(), 0U);
  pool.trim();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

TEST_P(HandOver, ATrimNeitherWaitsForAStalledWriteNorTakesItsMemory) {
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    const Pool pool = new_pool();
    const SortedStream stream = new_stream();
    QueuedChecks checks(device());
    Stall stall(stream);
    void* block = filled_block(pool, stream, 1, bytes);
    checks.queue(stream, block, 1, bytes);
    pool.deallocate(block, stream);
    pool.trim();
    EXPECT_TRUE(stall.is_holding());
    EXPECT_GE(pool.stats().reserved_bytes, bytes);
    stall.release();
    stream->synchronize();
    EXPECT_EQ(checks.failures(), 0U);
    pool.trim();
    EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  }
}

TEST_P(HandOver, ABlockingDownloadSeesASlowWriteOnASideStream) {
  const SortedStream stream = new_stream();
  const DeviceMemory buffer(kSmallBlock, device(), {.stream = stream, .pool = new_pool()});
  buffer.fill(std::byte{1});
  Stall stall(stream);
  queue_fill(stream, buffer.data(), 2, kSmallBlock);
  // The delay only gives a download that does not wait the time to go wrong.
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    stall.release();
  });
  std::vector<std::uint8_t> host(kSmallBlock);
  buffer.copy_to_host(host);
  EXPECT_TRUE(host == std::vector<std::uint8_t>(kSmallBlock, 2));
}

MEMLANE_SCENARIO_IN(HandOver, every_setting());

using MovedPages = Scenario;

TEST_P(MovedPages, CarryTheWaitToTheirNewAddress) {
  constexpr std::size_t kUnit = 4 * kMiB;
  const Pool pool = new_pool(8 * kUnit);
  const SortedStream first = new_stream();
  const SortedStream second = new_stream();
  const SortedStream third = new_stream();
  const std::vector<void*> blocks = exhaust(pool, first, 9, kUnit);
  ASSERT_EQ(blocks.size(), 8U);

  Stall stall(first);
  for (std::size_t index = 0; index < blocks.size(); index += 2) {
    queue_fill(first, blocks[index], 1, kUnit);
    pool.deallocate(blocks[index], first);
  }
  void* gathered = filled_block(pool, second, 2, 2 * kUnit + kMiB);
  void* remainder = filled_block(pool, third, 3, kUnit + kMiB);
  EXPECT_GT(pool.stats().page_moves, 0U);
  EXPECT_TRUE(stall.is_holding());
  EXPECT_FALSE(third->record().ready());
  stall.release();

  first->synchronize();
  EXPECT_TRUE(holds(second, gathered, 2, 2 * kUnit + kMiB));
  EXPECT_TRUE(holds(third, remainder, 3, kUnit + kMiB));
  for (std::size_t index = 1; index < blocks.size(); index += 2) {
    EXPECT_TRUE(holds(first, blocks[index], 9, kUnit));
  }
}

MEMLANE_SCENARIO_IN(MovedPages, with_every_stream({PoolSort::gpu_pages}));

}  // namespace
}  // namespace memlane::testing
