#include "pool/budget.hpp"

#include <random>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <memlane/detail/dry_pool.hpp>

#include "pool/blocks/block.hpp"

namespace memlane::detail {
namespace {

/// Replaces random ones of a hundred blocks of up to `most_bytes`, and gives the moves it took.
std::uint64_t churn(const Pool& pool, std::size_t most_bytes, int replacements) {
  std::mt19937_64 random(5);
  const std::uint64_t before = pool.stats().page_moves;
  std::vector<void*> blocks(100);
  for (int step = 0; step < replacements; ++step) {
    void*& block = blocks[random() % blocks.size()];
    pool.deallocate(block);
    block = pool.allocate(1 + random() % most_bytes);
  }
  for (void* block : blocks) pool.deallocate(block);
  return pool.stats().page_moves - before;
}

double looseness(const Pool& pool) {
  const PoolStats stats = pool.stats();
  return static_cast<double>(stats.peak_reserved_bytes) /
         static_cast<double>(stats.peak_live_bytes);
}

constexpr std::size_t kRoom = std::size_t{8} << 30;

struct SourceWithRoom final : MemorySource {
  [[nodiscard]] MemoryTraits traits() const override { return {.aliasing = true}; }
  [[nodiscard]] std::size_t available() const override { return kRoom; }
  Address allocate_chunk(std::size_t /*bytes*/) override { return 0; }
  void free_chunk(Address /*address*/, std::size_t /*bytes*/) noexcept override {}
  Address reserve(std::size_t /*bytes*/, std::size_t /*alignment*/) override { return 0; }
  void unreserve(Address /*address*/, std::size_t /*bytes*/) noexcept override {}
  PageHandle create_page(std::size_t /*bytes*/) override { return 0; }
  void release_page(PageHandle /*page*/) noexcept override {}
  void map(Address /*address*/, std::size_t /*bytes*/, PageHandle /*page*/) override {}
  bool unmap(Address /*address*/, std::size_t /*bytes*/) noexcept override { return true; }
};

/// The slack after `requests` that move `pages` each, with `period` large blocks from one to the
/// next.
double slack_after(int requests, std::uint64_t pages, std::uint64_t period) {
  SourceWithRoom source;
  MemoryAccount account(source);
  Budget budget(std::nullopt);
  constexpr std::size_t kPeak = kRoom / 4;
  budget.note_live(kPeak);
  std::uint64_t allocations = 0;
  for (int request = 0; request < requests; ++request) {
    account.page_moves += pages;
    budget.note_activity(allocations += period, account, false);
  }
  return static_cast<double>(budget.bytes() - kPeak) / kPeak;
}

TEST(Budget, OnlyAProgramThatHardlyMovesAPageKeepsTheLeastSlack) {
  constexpr double kRounding = 1e-6;
  EXPECT_NEAR(slack_after(3, 4, 1), 0.005, kRounding);
  EXPECT_NEAR(slack_after(5, 4, 1), 0.01, kRounding);
  EXPECT_NEAR(slack_after(15, 4, 1), 0.01, kRounding) << "the next step takes longer";
}

TEST(Budget, ThrashingIsTheShareOfRequestsThatMovePagesAndNotTheirSize) {
  constexpr double kUsualMost = 0.09;
  EXPECT_LE(slack_after(40, 1000, 1), kUsualMost) << "a burst of huge blocks";
  EXPECT_LE(slack_after(10'000, 100, 100), kUsualMost) << "a large program that seldom moves";
  EXPECT_LE(slack_after(10'000, 100, 0), kUsualMost) << "small blocks";
  EXPECT_GT(slack_after(200, 4, 2), kUsualMost) << "a large share";
  EXPECT_LE(slack_after(200, 4, 16), kUsualMost) << "a small share, briefly";
  EXPECT_GT(slack_after(2000, 4, 16), kUsualMost) << "a small share that lasts";
}

TEST(Budget, APoolThatThrashesTakesMoreMemoryAndStopsUntilItIsTrimmed) {
  const Pool pool = make_dry_pool({});
  ASSERT_GT(churn(pool, 1024 * kMiB, 2000), 500U);
  EXPECT_EQ(churn(pool, 1024 * kMiB, 2000), 0U);
  EXPECT_LT(looseness(pool), 2);

  pool.trim();
  pool.reset_peaks();
  EXPECT_GT(churn(pool, 1024 * kMiB, 300), 0U);
  EXPECT_LT(looseness(pool), 1.1);
}

TEST(Budget, ThrashingTakesNoMoreThanItLeavesOfTheDevice) {
  const std::size_t left = kRoom;
  Budget budget(std::nullopt);
  budget.note_live(left * 2);

  SourceWithRoom source;
  MemoryAccount account(source);
  account.reserved = left * 2;
  for (std::uint64_t allocations = 1; allocations < 200; ++allocations) {
    account.page_moves += 100;
    budget.note_activity(allocations, account, false);
  }
  EXPECT_EQ(budget.bytes(), left * 2 + left / 2);

  budget.note_live(left * 2 + left / 4);
  EXPECT_EQ(budget.bytes(), left * 2 + left / 2) << "a higher peak earns no more by itself";
}

TEST(Budget, ArraysThatGrowByCopyingAreNotThrashing) {
  const Pool pool = make_dry_pool({});
  std::vector<void*> arrays(8);
  for (std::size_t appends = 1; appends <= 30; ++appends) {
    for (void*& array : arrays) {
      pool.deallocate(std::exchange(array, pool.allocate(appends * 20 * kMiB)));
    }
  }
  for (void* array : arrays) pool.deallocate(array);
  ASSERT_GT(pool.stats().page_moves, 500U);
  EXPECT_LT(looseness(pool), 1.1);
}

TEST(Budget, ALargerPhaseAfterThrashingStartsOutTight) {
  const Pool pool = make_dry_pool({});
  churn(pool, 256 * kMiB, 4000);
  ASSERT_GT(looseness(pool), 1.1);
  churn(pool, 1024 * kMiB, 300);
  EXPECT_LT(looseness(pool), 1.1);
}

}  // namespace
}  // namespace memlane::detail
