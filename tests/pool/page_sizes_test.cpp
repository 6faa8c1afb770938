// Which size of page a block gets, seen in what is reserved and in the calls that it takes.
#include <cstdint>
#include <vector>

#include <memlane/pool.hpp>
#include <memlane/scope.hpp>

#include <memlane/detail/bulk_allocations.hpp>
#include <memlane/detail/dry_pool.hpp>
#include <memlane/detail/validate.hpp>

#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kActivation = 80 * kMiB;
constexpr std::size_t kActivations = 48;
/// Making a page takes two calls, and releasing it two more.
constexpr std::uint64_t kCallsInCoarsePages = 4 * kActivations * kActivation / (16 * kMiB);

/// The driver calls of a step that frees all that it has allocated, and then trims.
std::uint64_t calls_of_a_step(const Pool& pool, int rounds = 1) {
  const std::uint64_t before = pool.stats().driver_calls;
  std::vector<void*> blocks(kActivations);
  for (int round = 0; round != rounds; ++round) {
    for (void*& block : blocks) block = pool.allocate(kActivation);
    for (void* block : blocks) pool.deallocate(block);
  }
  detail::validate(pool);
  pool.trim();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  return pool.stats().driver_calls - before;
}

std::uint64_t calls_of_the_fourth_step(const Pool& pool, int rounds = 1) {
  for (int step = 0; step != 3; ++step) calls_of_a_step(pool, rounds);
  return calls_of_a_step(pool, rounds);
}

TEST(PageSizes, MediumBlocksThatDieApartLeaveNoPagesHalfUsed) {
  for (const auto& [bytes, kept_one_in] : {std::pair(12 * kMiB, 2U), std::pair(2 * kMiB, 16U)}) {
    const Pool pool = detail::make_dry_pool({});
    static_cast<void>(pool.allocate(1024 * kMiB));
    std::vector<void*> blocks(32768 * kMiB / bytes);
    for (void*& block : blocks) block = pool.allocate(bytes);
    for (std::size_t index = 0; index != blocks.size(); ++index) {
      if (index % kept_one_in != 0) pool.deallocate(blocks[index]);
    }
    pool.trim();
    const PoolStats stats = pool.stats();
    EXPECT_LE(stats.reserved_bytes, stats.live_bytes + 512 * kMiB) << bytes;
  }
}

TEST(PageSizes, NorDoesALongListOfEqualLargerOnes) {
  for (const std::size_t bytes : {20 * kMiB, 24 * kMiB, 50 * kMiB}) {
    const Pool pool = detail::make_dry_pool({});
    std::vector<void*> blocks(32 * kGiB / bytes);
    for (void*& block : blocks) block = pool.allocate(bytes);
    for (std::size_t at = 0; at < blocks.size(); at += 2) pool.deallocate(blocks[at]);
    pool.trim();
    EXPECT_LE(pool.stats().reserved_bytes, pool.stats().live_bytes + 512 * kMiB) << bytes;
  }
}

TEST(PageSizes, BlocksInBulkGetLargePagesAndEachCanBeFreed) {
  for (const std::size_t bytes : {300 * kKiB, 3 * kMiB, 20 * kMiB}) {
    const Pool pool = detail::make_dry_pool({});
    std::vector<void*> blocks(4 * kGiB / bytes);
    {
      const detail::BulkAllocations in_bulk;
      for (void*& block : blocks) block = pool.allocate(bytes);
    }
    EXPECT_FALSE(detail::BulkAllocations::is_on());
    EXPECT_LE(pool.stats().driver_calls, 2 * (4 * kGiB / (16 * kMiB)) + 128) << bytes;
    EXPECT_LE(pool.stats().reserved_bytes, 4 * kGiB + 32 * kMiB) << bytes;
    detail::validate(pool);
    for (void* block : blocks) pool.deallocate(block);
    pool.trim();
    EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  }
}

TEST(PageSizes, AProgramThatTrimsAfterEveryStepGetsHugePages) {
  const Pool pool = detail::make_dry_pool({});
  EXPECT_GE(calls_of_a_step(pool), kCallsInCoarsePages);
  EXPECT_GE(calls_of_a_step(pool), kCallsInCoarsePages);
  EXPECT_LE(calls_of_a_step(pool), kCallsInCoarsePages / 6);
  EXPECT_LE(pool.stats().peak_reserved_bytes, kActivations * kActivation + 128 * kMiB);
}

TEST(PageSizes, ButNotOneThatTrimsSeldomOrIsNearItsLimitOrMayPause) {
  EXPECT_GE(calls_of_the_fourth_step(detail::make_dry_pool({}), 50), kCallsInCoarsePages);
  EXPECT_GE(calls_of_the_fourth_step(detail::make_dry_pool({.limit = 4 * kGiB})),
            kCallsInCoarsePages);
  const Scope scope("weights");
  EXPECT_GE(calls_of_the_fourth_step(detail::make_dry_pool({})), kCallsInCoarsePages);
}

TEST(PageSizes, HugePagesHoldLittleMoreThanAStepHasNeeded) {
  const Pool pool = detail::make_dry_pool({});
  calls_of_the_fourth_step(pool);
  std::vector<void*> blocks(20 * kActivations);
  for (void*& block : blocks) block = pool.allocate(kActivation);
  for (std::size_t at = 0; at < blocks.size(); at += 2) pool.deallocate(blocks[at]);
  pool.trim();
  EXPECT_LE(pool.stats().reserved_bytes, pool.stats().live_bytes + kActivations * kActivation);
}

TEST(PageSizes, TheGapsInHugePagesServeBeforeARequestFails) {
  const Pool pool = detail::make_dry_pool({});
  calls_of_the_fourth_step(pool);
  std::vector<void*> blocks(kActivations);
  for (void*& block : blocks) block = pool.allocate(64 * kMiB);
  for (std::size_t at = 0; at < blocks.size(); at += 2) pool.deallocate(blocks[at]);
  pool.set_limit(pool.stats().reserved_bytes);
  for (const std::size_t bytes : {kKiB, 4 * kMiB, 32 * kMiB, 64 * kMiB}) {
    EXPECT_NO_THROW(static_cast<void>(pool.allocate(bytes))) << bytes;
  }
  detail::validate(pool);
}

TEST(PageSizes, SmallBlocksKeepNoLargeChunkFromATrim) {
  const Pool pool(Device::cpu(), {.move_pages = false});
  const Stream stream(Device::cpu());
  for (int count = 0; count != 200; ++count) {
    static_cast<void>(pool.allocate(500 * kKiB, stream));
    if (count == 100) pool.deallocate(pool.allocate(256 * kMiB, stream), stream);
  }
  stream.synchronize();
  pool.trim();
  EXPECT_LE(pool.stats().reserved_bytes, 128 * kMiB);
}

TEST(PageSizes, UnderALimitTheGapsBetweenSurvivorsLeaveRoomForALargeBlock) {
  constexpr std::size_t kPeak = 16 * kGiB;
  const Pool pool = detail::make_dry_pool({.limit = kPeak + kPeak / 100 + 96 * kMiB});
  std::vector<void*> gaps(60);
  for (void*& gap : gaps) {
    static_cast<void>(pool.allocate(173 * kMiB));
    gap = pool.allocate(22 * kMiB);
  }
  for (void* gap : gaps) pool.deallocate(gap);
  EXPECT_NO_THROW(static_cast<void>(pool.allocate(kPeak - pool.stats().live_bytes)));
}

}  // namespace
}  // namespace memlane::testing
