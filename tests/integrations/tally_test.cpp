#include "integrations/tally.hpp"

#include <array>
#include <barrier>
#include <latch>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "integrations/fixture.hpp"
#include "integrations/gauges.hpp"

namespace memlane::testing {
namespace {

using detail::framework::Gauge;
using detail::framework::Stats;
using detail::framework::Tally;
using detail::framework::Usage;

BlockInfo block_of(std::size_t requested) {
  return {.size = detail::align_up(requested, detail::framework::kGrain), .requested = requested};
}

std::vector<std::size_t> figures_of(const Stats& stats) {
  std::vector<std::size_t> figures;
  for (const Usage& usage : {stats.all, stats.small, stats.large}) {
    for (const Gauge& gauge : {usage.blocks, usage.bytes, usage.requested_bytes}) {
      figures.insert(figures.end(), {gauge.current, gauge.peak, gauge.added, gauge.removed});
    }
  }
  return figures;
}

/// Random calls on a tally, and on plain gauges beside it.
class TallyAndModel {
 public:
  void step() {
    const std::size_t choice = random_() % 200;
    if (choice == 0) {
      tally_->reset_peaks();
      for (Usage* usage : {&model_.all, &model_.small, &model_.large}) reset_peaks_of(*usage);
    } else if (choice == 1) {
      tally_->reset_totals();
      for (Usage* usage : {&model_.all, &model_.small, &model_.large}) reset_totals_of(*usage);
    } else if (choice < 100 || live_.empty()) {
      const BlockInfo& block = live_.emplace_back(block_of(1 + random_() % (2 * kMiB)));
      tally_->add(block);
      for (Usage* usage : usages_of(block)) add_block(*usage, block.size, block.requested);
    } else {
      std::swap(live_[random_() % live_.size()], live_.back());
      const BlockInfo block = live_.back();
      live_.pop_back();
      tally_->remove(block);
      for (Usage* usage : usages_of(block)) remove_block(*usage, block.size, block.requested);
    }
  }
  void compare() const { EXPECT_EQ(figures_of(tally_->stats()), figures_of(model_)); }

 private:
  std::array<Usage*, 2> usages_of(const BlockInfo& block) {
    return {&model_.all, block.requested <= kMiB ? &model_.small : &model_.large};
  }

  std::unique_ptr<Tally> tally_ = std::make_unique<Tally>();
  Stats model_;
  std::vector<BlockInfo> live_;
  std::mt19937 random_{1};  // NOLINT(cert-msc51-cpp)
};

TEST(FrameworkTally, IsExactForThreadsThatTakeTurns) {
  constexpr int kThreads = 3;
  TallyAndModel both;
  std::barrier turn(kThreads);
  const auto work = [&](int self) {
    for (int round = 0; round != 300; ++round) {
      if (round % kThreads == self) {
        for (int step = 0; step <= round % 23; ++step) both.step();
        both.compare();
      }
      turn.arrive_and_wait();
    }
  };
  std::vector<std::jthread> threads;
  for (int self = 0; self != kThreads; ++self) threads.emplace_back(work, self);
}

TEST(FrameworkTally, IsExactForMoreThreadsThanItHasShares) {
  TallyAndModel both;
  for (int thread = 0; thread != 150; ++thread) {
    std::thread([&] {
      for (int step = 0; step != 10; ++step) both.step();
    }).join();
    both.step();
    both.compare();
  }
}

TEST(FrameworkTally, NeverCountsAPeakThatRacingThreadsDidNotReach) {
  constexpr std::size_t kThreads = 4;
  constexpr std::size_t kCalls = 20'000;
  const auto tally = std::make_unique<Tally>();
  std::latch all_hold_one(kThreads);
  const auto work = [&] {
    for (std::size_t call = 0; call != kCalls; ++call) {
      tally->add(block_of(kKiB));
      tally->remove(block_of(kKiB));
    }
    tally->add(block_of(kKiB));
    all_hold_one.arrive_and_wait();
  };
  std::vector<std::jthread> threads;
  for (std::size_t count = 0; count != kThreads; ++count) threads.emplace_back(work);
  threads.clear();
  const Gauge bytes = tally->stats().all.bytes;
  EXPECT_EQ(bytes.peak, kThreads * kKiB);
  EXPECT_EQ(bytes.current, kThreads * kKiB);
  EXPECT_EQ(bytes.removed, kThreads * kCalls * kKiB);
}

}  // namespace
}  // namespace memlane::testing
