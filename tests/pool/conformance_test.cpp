// What every pool promises, whatever its backend, kind and mode.
#include <cstring>
#include <limits>
#include <set>

#include <memlane/error.hpp>

#include "kit/throws.hpp"
#include "pool/modes.hpp"

namespace memlane::testing {
namespace {

class AnyPool : public PoolTest {};

constexpr std::initializer_list<std::size_t> kSizes = {1,        255,  257,         70 * kKiB,
                                                       kMiB - 1, kMiB, 5 * kMiB + 3};

TEST_P(AnyPool, BlocksOfEverySizeKeepTheirOwnBytes) {
  const Pool pool = new_pool();
  const Stream stream(worker());
  std::vector<void*> blocks;
  for (const std::size_t bytes : kSizes) {
    blocks.push_back(pool.allocate(bytes));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(blocks.back()) % kDefaultAlignment, 0U);
    queue_fill(stream, blocks.back(), static_cast<std::uint8_t>(blocks.size()), bytes);
  }
  std::uint8_t value = 0;
  for (const std::size_t bytes : kSizes) {
    void* block = blocks[value];
    EXPECT_TRUE(holds(stream, block, ++value, bytes));
    pool.deallocate(block);
  }
}

TEST_P(AnyPool, HonoursEveryPowerOfTwoAlignment) {
  const Pool pool = new_pool();
  const Stream stream(worker());
  void* spoiler = pool.allocate(1);
  for (std::size_t alignment = 1; alignment <= 64 * kMiB; alignment *= 4) {
    for (const std::size_t bytes : {std::size_t{100}, kMiB + 100}) {
      void* block = pool.allocate(bytes, {}, alignment);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % alignment, 0U) << alignment;
      queue_fill(stream, block, 9, bytes);
      EXPECT_TRUE(holds(stream, block, 9, bytes));
      pool.deallocate(block);
    }
  }
  pool.deallocate(spoiler);
  pool.trim();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

TEST_P(AnyPool, CountsBytesAsRequested) {
  const Pool pool = new_pool();
  const Stream stream(device());
  void* small = pool.allocate(1001, stream);
  void* large = pool.allocate(3 * kMiB + 1, stream);
  pool.deallocate(small, stream);
  PoolStats stats = pool.stats();
  EXPECT_EQ(stats.live_bytes, 3 * kMiB + 1);
  EXPECT_EQ(stats.peak_live_bytes, 3 * kMiB + 1002);
  EXPECT_EQ(stats.live_blocks, 1U);
  EXPECT_EQ(stats.allocations, 2U);
  EXPECT_GE(stats.reserved_bytes, stats.live_bytes);
  EXPECT_GE(stats.peak_reserved_bytes, stats.peak_live_bytes);
  EXPECT_GT(stats.driver_calls, 0U);

  pool.deallocate(large, stream);
  stream.synchronize();
  const std::size_t reserved = pool.stats().reserved_bytes;
  EXPECT_EQ(pool.trim(), reserved);
  pool.reset_peaks();
  stats = pool.stats();
  EXPECT_EQ(stats.peak_live_bytes, 0U);
  EXPECT_EQ(stats.peak_reserved_bytes, 0U);
}

TEST_P(AnyPool, RefusesABadAlignmentAndChangesNothing) {
  const Pool pool = new_pool();
  for (const std::size_t alignment : {0U, 3U, 768U}) {
    EXPECT_TRUE(throws<std::invalid_argument>([&] { return pool.allocate(64, {}, alignment); },
                                              {"allocate", std::to_string(alignment), "64 bytes"}));
  }
  EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(64, {}, std::size_t{1} << 63); }));
  EXPECT_EQ(pool.stats().driver_calls, 0U);
}

TEST_P(AnyPool, ReportsAPointerThatIsNotALiveBlockAndStaysSound) {
  const Pool pool = new_pool();
  const Pool stranger = new_pool();
  const Stream stream(device());
  for (const std::size_t bytes : {4 * kKiB, 4 * kMiB}) {
    auto* kept = static_cast<std::byte*>(pool.allocate(bytes, stream));
    void* freed = pool.allocate(bytes, stream);
    void* foreign = stranger.allocate(bytes, stream);
    pool.deallocate(freed, stream);
    int local = 0;
    for (void* bad : std::initializer_list<void*>{freed, foreign, kept + 256, kept + 1, &local}) {
      EXPECT_FALSE(pool.owns(bad));
      EXPECT_TRUE(throws<InvalidPointer>([&] { pool.deallocate(bad, stream); },
                                         {"deallocate", "0x", to_string(device())}));
      EXPECT_TRUE(throws<InvalidPointer>([&] { pool.deallocate(bad); }));
      EXPECT_TRUE(throws<InvalidPointer>([&] { pool.record_use(bad, stream); }, {"record_use"}));
    }
    EXPECT_EQ(pool.stats().live_bytes, bytes);
    const std::set<void*> distinct = {kept, pool.allocate(bytes, stream),
                                      pool.allocate(bytes, stream)};
    EXPECT_EQ(distinct.size(), 3U);
    for (void* block : distinct) pool.deallocate(block, stream);
    stranger.deallocate(foreign, stream);
  }
  pool.deallocate(nullptr, stream);
}

TEST_P(AnyPool, RunningOutSaysWhatIsHeldAndLeavesThePoolWorking) {
  const Pool pool = new_pool(16 * kMiB);
  void* held = pool.allocate(10 * kMiB);
  const std::size_t reserved = pool.stats().reserved_bytes;
  try {
    static_cast<void>(pool.allocate(7 * kMiB));
    ADD_FAILURE() << "the limit was passed";
  } catch (const OutOfMemory& error) {
    EXPECT_EQ(error.figures().requested_bytes, 7 * kMiB);
    EXPECT_EQ(error.figures().live_bytes, 10 * kMiB);
    EXPECT_EQ(error.figures().reserved_bytes, reserved);
    EXPECT_EQ(error.figures().limit, 16 * kMiB);
    EXPECT_GT(error.figures().free_bytes, 0U);
    for (const char* part :
         {"requested 7340032", "live 10485760", "reserved ", "free ", "limit 16777216"}) {
      EXPECT_NE(std::strstr(error.what(), part), nullptr) << error.what();
    }
  }
  EXPECT_EQ(pool.stats().failed_allocations, 1U);
  pool.deallocate(held);
  pool.deallocate(pool.allocate(16 * kMiB));
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 16 * kMiB);
}

TEST_P(AnyPool, ALimitBelowOnePageStillServesWhatFits) {
  const Pool pool = new_pool(64 * kKiB);
  void* first = pool.allocate(32 * kKiB);
  void* second = pool.allocate(32 * kKiB);
  EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(1); }));
  pool.deallocate(first);
  pool.deallocate(second);
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 64 * kKiB);
}

TEST_P(AnyPool, MemoryPassesBetweenSmallAndLargeBlocksAtTheLimit) {
  const Pool pool = new_pool(8 * kMiB);
  const Stream stream(device());
  for (const std::size_t bytes : {64 * kKiB, 8 * kMiB, 128 * kKiB, 2 * kMiB}) {
    std::vector<void*> blocks(8 * kMiB / bytes);
    for (void*& block : blocks) block = pool.allocate(bytes, stream);
    for (void* block : blocks) pool.deallocate(block, stream);
  }
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 8 * kMiB);
}

TEST_P(AnyPool, ALoweredLimitTrimsAndARaisedOneServes) {
  const Pool pool = new_pool();
  pool.deallocate(pool.allocate(12 * kMiB));
  pool.set_limit(4 * kMiB);
  EXPECT_EQ(pool.limit(), 4 * kMiB);
  EXPECT_LE(pool.stats().reserved_bytes, 4 * kMiB);
  EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(6 * kMiB); }));
  pool.set_limit(std::nullopt);
  pool.deallocate(pool.allocate(6 * kMiB));
}

TEST_P(AnyPool, TheCallbackMayFreeBlocksUntilTheRequestFits) {
  const Pool pool = new_pool(12 * kMiB);
  std::vector<void*> cache(3);
  for (void*& block : cache) block = pool.allocate(4 * kMiB);
  std::vector<std::size_t> asked;
  pool.set_out_of_memory_callback([&](std::size_t bytes) {
    asked.push_back(bytes);
    // A request that fails in here does not call back again.
    EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(13 * kMiB); }));
    pool.deallocate(cache.back());
    cache.pop_back();
    return true;
  });
  pool.deallocate(pool.allocate(8 * kMiB));
  EXPECT_EQ(asked, std::vector<std::size_t>(2, 8 * kMiB));
  pool.deallocate(cache.at(0));
}

TEST_P(AnyPool, TheCallbackIsAskedAgainIfAnotherRequestTookWhatItFreed) {
  const Pool pool = new_pool(8 * kMiB);
  std::vector<void*> cache(4);
  for (void*& block : cache) block = pool.allocate(2 * kMiB);
  void* anothers = nullptr;
  pool.set_out_of_memory_callback([&](std::size_t bytes) {
    pool.deallocate(cache.back());
    cache.pop_back();
    if (anothers == nullptr) anothers = pool.allocate(bytes);
    return true;
  });
  pool.deallocate(pool.allocate(2 * kMiB));
  EXPECT_EQ(cache.size(), 2U);
  cache.push_back(anothers);
  for (void* block : cache) pool.deallocate(block);
}

TEST_P(AnyPool, ACallbackThatFreesNothingIsAskedOnce) {
  const Pool pool = new_pool(2 * kMiB);
  for (const bool answer : {false, true}) {
    int calls = 0;
    pool.set_out_of_memory_callback([&](std::size_t) { return ++calls, answer; });
    EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(4 * kMiB); }));
    EXPECT_EQ(calls, 1);
  }
  pool.set_out_of_memory_callback([](std::size_t) -> bool { throw std::runtime_error("mine"); });
  for (int repeat = 0; repeat < 2; ++repeat) {
    EXPECT_TRUE(throws<std::runtime_error>([&] { return pool.allocate(4 * kMiB); }, {"mine"}));
  }
}

TEST_P(AnyPool, RecordUseKeepsABlockForTheOtherStream) {
  if (mode() == Mode::pass_through && release_waits())
    GTEST_SKIP() << "a free waits for the device";
  const Pool pool = new_pool();
  const Stream home(device());
  const Stream writer(worker());
  const Stream reader(worker());
  QueuedChecks checks(worker());
  for (const std::size_t bytes : {4 * kKiB, 2 * kMiB}) {
    void* block = pool.allocate(bytes, home);
    home.synchronize();
    queue_fill(writer, block, 1, bytes);
    writer.synchronize();
    Stall stall(reader);
    checks.queue(reader, block, 1, bytes);
    pool.record_use(block, reader);
    pool.deallocate(block, home);

    void* next = pool.allocate(bytes, home);
    writer.wait(home.record());
    queue_fill(writer, next, 2, bytes);
    if (next != block) writer.synchronize();
    EXPECT_TRUE(stall.is_holding());
    stall.release();
    reader.synchronize();
    EXPECT_TRUE(holds(writer, next, 2, bytes));
    pool.deallocate(next, home);
  }
  EXPECT_EQ(checks.failures(), 0U);
  home.synchronize();
  pool.trim();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

TEST_P(AnyPool, MemoryTakenWithoutAStreamHasNoPendingWork) {
  if (mode() == Mode::pass_through && release_waits())
    GTEST_SKIP() << "a free waits for the device";
  const Pool pool = new_pool();
  const Stream stream = device().default_stream();
  for (const std::size_t bytes : {4 * kKiB, 2 * kMiB}) {
    void* block = pool.allocate(bytes);
    const Stall stall(stream);
    pool.deallocate(block);
    void* next = pool.allocate(bytes);
    EXPECT_NE(next, block);
    EXPECT_TRUE(stall.is_holding());
    pool.deallocate(next);
  }
  stream.synchronize();
}

TEST_P(AnyPool, AnArenaKeepsItsPagesToItself) {
  const Pool pool = new_pool();
  const Stream stream(device());
  std::optional<Arena> arena = pool.create_arena();
  void* inside = arena->allocate(100, stream);
  const std::size_t arena_bytes = arena->reserved_bytes();
  EXPECT_GE(arena_bytes, 100U);
  void* outside = pool.allocate(100, stream);
  EXPECT_GT(pool.stats().reserved_bytes, arena_bytes);
  EXPECT_EQ(arena->reserved_bytes(), arena_bytes);
  EXPECT_EQ(pool.stats().live_bytes, 200U);

  arena.reset();
  EXPECT_TRUE(pool.owns(inside));
  pool.deallocate(inside, stream);
  pool.deallocate(outside, stream);
  stream.synchronize();
  pool.trim();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

MEMLANE_TEST_ON_POOLS(AnyPool, every_pool());

}  // namespace
}  // namespace memlane::testing
