// Streams that are destroyed, and the per-thread default stream.
#include <thread>

#include <memlane/error.hpp>

#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

using DeadStreams = Scenario;

TEST_P(DeadStreams, LeaveTheirBlocksToTheDefaultStream) {
  constexpr std::size_t kLimit = 32 * kMiB;
  const Pool pool = new_pool(kLimit);
  for (int wave = 0; wave < 4; ++wave) {
    std::vector<SortedStream> streams;
    for (int index = 0; index < 12; ++index) {
      const SortedStream& stream = streams.emplace_back(new_stream());
      for (const std::size_t bytes : {kKiB, kSmallBlock, 2 * kMiB}) {
        pool.deallocate(filled_block(pool, stream, 1, bytes), stream);
      }
    }
  }
  const Stream stream = device().default_stream();
  EXPECT_TRUE(holds(stream, filled_block(pool, stream, 2, kLimit - kMiB), 2, kLimit - kMiB));
}

TEST_P(DeadStreams, AreNotMistakenForTheNextStreamWithTheirHandle) {
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    for (const bool full : {false, true}) {
      const Pool pool = new_pool(full ? std::optional(kLargeBlock) : std::nullopt);
      std::optional<SortedStream> dead = new_stream();
      const NativeStream handle = (*dead)->native();
      const std::vector<void*> blocks =
          full ? exhaust(pool, *dead, 0, bytes) : std::vector{pool.allocate(bytes, *dead)};
      Stall stall(*dead);
      for (void* block : blocks) queue_fill(*dead, block, 1, bytes);
      for (void* block : blocks) pool.deallocate(block, *dead);
      const Event written = (*dead)->record();
      dead.reset();

      // The fake recycles a handle at once. Others may not while its work is pending.
      std::vector<SortedStream> streams;
      do {
        streams.push_back(new_stream());
      } while (streams.back()->native() != handle && streams.size() < 8);
      void* block = filled_block(pool, streams.back(), 2, bytes);
      EXPECT_TRUE(stall.is_holding());
      stall.release();
      written.synchronize();
      EXPECT_TRUE(holds(streams.back(), block, 2, bytes));
    }
  }
}

MEMLANE_SCENARIO_IN(DeadStreams, every_setting());

using PerThreadStreams = Scenario;

TEST_P(PerThreadStreams, ExchangeBlocksWithSharedStreamsAcrossACleanUp) {
  constexpr std::size_t kLimit = 128 * kMiB;
  const Pool pool = new_pool(kLimit);
  const SortedStream shared = new_stream();
  const Stream mine = Stream::per_thread(device());
  QueuedChecks checks(device());
  const auto work = [&](std::uint8_t tag) {
    for (const std::size_t bytes : {kKiB, 3 * kMiB, kSmallBlock, 2 * kMiB, kKiB}) {
      void* from_mine = filled_block(pool, mine, tag, bytes);
      void* from_shared = filled_block(pool, shared, tag + 1, bytes);
      EXPECT_THROW(static_cast<void>(pool.allocate(kLimit - kKiB, mine)), OutOfMemory);
      shared->wait(mine.record());
      mine.wait(shared->record());
      checks.queue(shared, from_mine, tag, bytes);
      checks.queue(mine, from_shared, tag + 1, bytes);
      pool.deallocate(from_mine, shared);
      pool.deallocate(from_shared, mine);
    }
    mine.synchronize();
  };
  {
    std::vector<std::jthread> threads;
    for (std::uint8_t tag = 0; tag < 8; tag += 2) threads.emplace_back(work, tag);
  }
  shared->synchronize();
  EXPECT_EQ(checks.failures(), 0U);
  EXPECT_EQ(pool.stats().live_bytes, 0U);
  pool.trim();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

TEST_P(PerThreadStreams, OfTwoThreadsAreNotMistakenForEachOther) {
  const Pool pool = new_pool(kLargeBlock);
  const Stream mine = Stream::per_thread(device());
  Stall stall(mine);
  pool.deallocate(filled_block(pool, mine, 1, kLargeBlock), mine);
  void* block = nullptr;
  Event filled;
  std::thread([&] {
    block = filled_block(pool, mine, 2, kLargeBlock);
    filled = mine.record();
    EXPECT_FALSE(filled.ready());
    stall.release();
  }).join();
  filled.synchronize();
  EXPECT_TRUE(holds(mine, block, 2, kLargeBlock));
}

MEMLANE_SCENARIO_IN(PerThreadStreams, every_setting());

}  // namespace
}  // namespace memlane::testing
