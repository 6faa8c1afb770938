// The order of uses, and the choice of what leaves the device. Neither needs one.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "residency/eviction_choice.hpp"
#include "residency/use_order.hpp"

namespace memlane::testing {
namespace {

using detail::Candidate;
using detail::choose_evictions;
using detail::Role;
using detail::UseOrder;
using Keys = std::vector<UseOrder::Key>;

/// How many of a step's uses were foreseen, from `lead` uses before.
std::size_t foreseen(UseOrder& order, const Keys& step, std::size_t lead) {
  std::size_t right = 0;
  for (std::size_t at = 0; at != step.size(); ++at) {
    order.note(step[at]);
    right += order.ahead(lead - 1) == step[(at + lead) % step.size()] ? 1U : 0U;
  }
  return right;
}

TEST(UseOrder, ForeseesACycleAcrossItsEnd) {
  UseOrder order;
  const Keys step{1, 2, 3, 4, 5, 6};
  EXPECT_EQ(foreseen(order, step, 3), 0U);
  EXPECT_EQ(foreseen(order, step, 3), step.size());
}

TEST(UseOrder, TellsAForwardPassFromItsRecomputation) {
  constexpr UseOrder::Key kLayers = 12;
  constexpr UseOrder::Key kWeights = 7;
  Keys step;
  for (UseOrder::Key key = 1; key <= kLayers * kWeights; ++key) step.push_back(key);
  for (UseOrder::Key layer = kLayers; layer-- > 0;) {
    for (UseOrder::Key at = 1; at <= kWeights; ++at) step.push_back(layer * kWeights + at);
    for (UseOrder::Key at = kWeights; at >= 1; --at) step.push_back(layer * kWeights + at);
  }
  UseOrder order;
  for (int steps = 0; steps != 2; ++steps) foreseen(order, step, 10);
  EXPECT_EQ(foreseen(order, step, 10), step.size());
}

TEST(UseOrder, StopsGuessingAtARandomOrderAndStartsAgainAtASteadyOne) {
  UseOrder order;
  std::mt19937 random(1);
  std::size_t guesses = 0;
  for (int uses = 0; uses != 2000; ++uses) {
    order.note(1 + random() % 16);
    guesses += uses >= 1000 && order.ahead(0) != 0 ? 1U : 0U;
  }
  EXPECT_LT(guesses, 50U);
  const Keys step{3, 1, 4, 5, 9, 2, 6};
  for (int steps = 0; steps != 3; ++steps) foreseen(order, step, 1);
  EXPECT_EQ(foreseen(order, step, 1), step.size());
}

std::vector<Candidate> equal_blocks(std::size_t count) {
  std::vector<Candidate> blocks;
  for (std::size_t at = 0; at != count; ++at) {
    blocks.push_back({.address = at, .role = Role::frozen, .order = at, .resident = 10});
  }
  return blocks;
}

TEST(EvictionChoice, StaysEvenlySpreadAsMoreAndMoreGoes) {
  std::vector<Candidate> blocks = equal_blocks(96);
  for (std::size_t gone = 4; gone <= 64; gone += 4) {
    for (const Candidate& each : choose_evictions(blocks, 40)) {
      std::swap(blocks[each.address].resident, blocks[each.address].evicted);
    }
    for (std::size_t quarter = 0; quarter != 4; ++quarter) {
      const auto first = blocks.begin() + static_cast<std::ptrdiff_t>(24 * quarter);
      const auto count = std::count_if(first, first + 24, std::mem_fn(&Candidate::evicted));
      EXPECT_NEAR(static_cast<double>(count), static_cast<double>(gone) / 4, 2) << gone;
    }
  }
}

TEST(EvictionChoice, KeepsAFewLargeWeightsUntilTheOthersHaveGone) {
  const auto place_of_first_large = [](std::size_t large_count) {
    std::vector<Candidate> blocks = equal_blocks(40);
    for (Candidate& each : blocks) {
      each.role = Role::frozen;
      each.bytes_per_use = each.resident *= each.address < large_count ? 2 : 1;
    }
    detail::mark_outsized(blocks);
    const std::vector<Candidate> chosen = choose_evictions(blocks, SIZE_MAX);
    const auto is_large = [&](const Candidate& each) { return each.address < large_count; };
    return std::ranges::find_if(chosen, is_large) - chosen.begin();
  };
  EXPECT_EQ(place_of_first_large(2), 38);
  EXPECT_EQ(place_of_first_large(10), 0);
}

TEST(EvictionChoice, UsesUpTheCheaperRoleFirst) {
  std::vector<Candidate> blocks = equal_blocks(5);
  const std::vector roles{Role::trained, Role::state, Role::idle, Role::unknown, Role::frozen};
  for (std::size_t at = 0; at != blocks.size(); ++at) blocks[at].role = roles[at];
  std::vector<Role> chosen;
  for (const Candidate& each : choose_evictions(blocks, 35)) chosen.push_back(each.role);
  EXPECT_EQ(chosen, (std::vector{Role::idle, Role::frozen, Role::state, Role::trained}));
  EXPECT_EQ(choose_evictions(blocks, 1000).size(), blocks.size());
}

}  // namespace
}  // namespace memlane::testing
