#include <algorithm>
#include <map>

#include "replay/measure/instructions.hpp"
#include "replay/measure/live_blocks.hpp"
#include "replay/measure/random_sizes.hpp"
#include "replay/tests/samples.hpp"

namespace memlane::bench {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20;
constexpr Seconds kAmpleTime{600};

/// Hands out numbers for addresses, and throws at a free that matches no allocation.
class AuditingAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, unsigned /*stream*/) override {
    live.emplace(++allocations, bytes);
    usage_.reserved += bytes;
    usage_.peak_reserved = std::max(usage_.peak_reserved, usage_.reserved);
    return reinterpret_cast<void*>(allocations);
  }
  void deallocate(void* pointer, std::size_t bytes, unsigned /*stream*/) override {
    const auto block = live.extract(reinterpret_cast<std::uintptr_t>(pointer));
    if (block.empty() || block.mapped() != bytes) throw std::logic_error("a bad free");
    usage_.reserved -= bytes;
  }
  Usage usage() override { return usage_; }

  std::map<std::uintptr_t, std::size_t> live;
  std::uintptr_t allocations = 0;

 private:
  Usage usage_;
};

TEST(Synthetic, ReplacementKeepsTheCountAndReachesEveryBlock) {
  const Trace trace = make_replacement_trace(50, 1000, 1);
  AuditingAllocator allocator;
  Player player(trace, allocator);
  player.play(50, kAmpleTime);
  for (int turn = 0; turn < 1000; ++turn) {
    ASSERT_EQ(allocator.live.size(), 50);
    player.play(2, kAmpleTime);
  }
  EXPECT_GT(allocator.live.begin()->first, 50);
  const auto [least, most] = std::ranges::minmax(trace.steps, {}, &Step::bytes);
  EXPECT_NEAR(least.bytes, kSmallestLiveBlock + 5, 5);
  EXPECT_NEAR(most.bytes, kLargestLiveBlock - 100, 100);
}

TEST(Synthetic, RandomSizesFollowRmmsRules) {
  const Trace roomy = make_random_trace({5000, 100, 1'000'000}, 1);
  ASSERT_EQ(roomy.steps.size(), 10'000);
  const auto allocations =
      std::ranges::count_if(std::span(roomy.steps).first(5000), &Step::allocates);
  EXPECT_NEAR(allocations, 5000 * 0.73, 100);
  const auto [least, most] = std::ranges::minmax(roomy.steps, {}, &Step::bytes);
  EXPECT_EQ(least.bytes, 1);
  EXPECT_EQ(most.bytes, 100);

  const Trace tight = make_random_trace({5000, 100, 1000}, 1);
  EXPECT_EQ(Passes(tight, 0, 1).peak_live(), 999);
}

TEST(Synthetic, RandomCasesShrinkToTheDevice) {
  const std::vector<RandomCase> large = random_cases(80'000 * kMebibyte, 1'000'000);
  ASSERT_EQ(large.size(), 18);
  EXPECT_EQ(large.back().most_live_bytes, 16'000 * kMebibyte);
  const RandomCase small = random_cases(4000 * kMebibyte, 10'000).back();
  EXPECT_EQ(small.allocations, 10'000);
  EXPECT_EQ(small.largest_bytes, 256 * kMebibyte);
  EXPECT_EQ(small.most_live_bytes, 2000 * kMebibyte);
}

TEST(Synthetic, RandomSizesLeaveNothingLiveEvenIfCutShort) {
  for (const Seconds limit : {Seconds(0), kAmpleTime}) {
    AuditingAllocator allocator;
    const RandomCost cost = measure_random_sizes(allocator, {1000, 100, 5000}, 1, limit);
    EXPECT_EQ(cost.complete(), limit == kAmpleTime);
    EXPECT_TRUE(allocator.live.empty());
    if (!cost.complete()) continue;
    EXPECT_EQ(2 * allocator.allocations, cost.first.calls + cost.timed.calls);
    EXPECT_EQ(cost.usage.peak_reserved, cost.peak_live);
  }
}

TEST(Synthetic, LiveBlocksStopAtEachTimeLimit) {
  AuditingAllocator unfilled;
  EXPECT_FALSE(measure_live_blocks(unfilled, 1000, 1, {.filling = Seconds(0)}));
  AuditingAllocator filled;
  const auto cost = measure_live_blocks(filled, 1000, 1, {kAmpleTime, Seconds(0), Seconds(0)});
  ASSERT_TRUE(cost);
  EXPECT_FALSE(cost->settled || cost->timed.complete);
  EXPECT_EQ(filled.live.size(), 1000);
  EXPECT_LT(filled.allocations, 1100);
}

TEST(Instructions, CounterReadsTheKernelsEvents) {
  const EventCounter unknown(PERF_TYPE_SOFTWARE, ~std::uint64_t{0});
  EXPECT_FALSE(unknown.count());
  // Page faults stand in for instructions, which a virtual machine seldom counts.
  const EventCounter faults(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS);
  const std::vector<char> touched(40 * kMebibyte, 1);
  if (faults.obstacle() != "the kernel's counter did not run") GTEST_SKIP() << faults.obstacle();
  EXPECT_GE(faults.count(), touched.size() / (2 * kMebibyte));
}

TEST(Instructions, ReadsCallgrindsTotal) {
  std::istringstream profile("cmd: a totals: 1\nsummary: 7\n\nfn=(1) f\n0 5\n\ntotals: 1234\n");
  EXPECT_EQ(read_callgrind_total(profile), 1234);
  std::istringstream idle("totals: 0\n");
  EXPECT_FALSE(read_callgrind_total(idle));
}

}  // namespace
}  // namespace memlane::bench
