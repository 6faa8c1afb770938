#include "pool/budget.hpp"

#include <random>
#include <vector>

#include <gtest/gtest.h>

#include <memlane/detail/dry_pool.hpp>

#include "pool/block.hpp"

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

TEST(Budget, APoolThatThrashesTakesMoreMemoryAndStopsUntilItIsTrimmed) {
  const Pool pool = make_dry_pool({});
  ASSERT_GT(churn(pool, 1024 * kMiB, 2000), 4096U);
  EXPECT_EQ(churn(pool, 1024 * kMiB, 2000), 0U);
  EXPECT_LT(looseness(pool), 2);

  pool.trim();
  pool.reset_peaks();
  EXPECT_GT(churn(pool, 1024 * kMiB, 300), 0U);
  EXPECT_LT(looseness(pool), 1.1);
}

TEST(Budget, ThrashingTakesNoMoreThanItLeavesOfTheDevice) {
  const std::size_t left = std::size_t{8} << 30;
  Budget budget(std::nullopt);
  budget.note_live(left * 2);

  struct Source final : MemorySource {
    [[nodiscard]] MemoryTraits traits() const override { return {.aliasing = true}; }
    [[nodiscard]] std::size_t available() const override { return std::size_t{8} << 30; }
    Address allocate_chunk(std::size_t /*bytes*/) override { return 0; }
    void free_chunk(Address /*address*/, std::size_t /*bytes*/) noexcept override {}
    Address reserve(std::size_t /*bytes*/, std::size_t /*alignment*/) override { return 0; }
    void unreserve(Address /*address*/, std::size_t /*bytes*/) noexcept override {}
    PageHandle create_page(std::size_t /*bytes*/) override { return 0; }
    void release_page(PageHandle /*page*/) noexcept override {}
    void map(Address /*address*/, std::size_t /*bytes*/, PageHandle /*page*/) override {}
    bool unmap(Address /*address*/, std::size_t /*bytes*/) noexcept override { return true; }
  } source;
  Ledger ledger(source);
  ledger.reserved = left * 2;
  for (std::uint64_t allocations = 1; allocations < 200; ++allocations) {
    ledger.page_moves += 100;
    budget.note_activity(allocations, ledger);
  }
  EXPECT_EQ(budget.bytes(), left * 2 + left / 2);

  const std::size_t higher_peak = left * 2 + left / 4;
  budget.note_live(higher_peak);
  EXPECT_EQ(budget.bytes(), higher_peak + (left * 3 - higher_peak) / 2);
}

}  // namespace
}  // namespace memlane::detail
