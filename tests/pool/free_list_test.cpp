#include "pool/blocks/free_list.hpp"

#include <algorithm>
#include <deque>
#include <random>
#include <set>
#include <vector>

#include <gtest/gtest.h>

namespace memlane::detail {
namespace {

TEST(FreeList, AgreesWithASetWhileItFillsAndEmpties) {
  constexpr std::size_t kBlocks = 200;
  constexpr std::size_t kSurelyListed = 16;
  std::mt19937_64 random(2);
  FreeList free_list;
  std::deque<Block> blocks(kBlocks);
  std::set<std::size_t> listed;  // By address.
  for (int step = 0; step < 12'000; ++step) {
    const bool fills = step / 1500 % 2 == 0;
    const std::size_t number = random() % kBlocks;
    Block& block = blocks[number];
    if (listed.erase(number) == 1) {
      free_list.remove(block);
    } else if (fills || random() % 32 == 0) {
      block.address = (number + 1) * 1024 * kMiB;
      block.size = (1 + random() % 4000) * kDefaultAlignment;
      free_list.insert(block);
      listed.insert(number);
    }
    ASSERT_EQ(free_list.empty(), listed.empty());

    const std::size_t wanted = (1 + random() % 4200) * kDefaultAlignment;
    std::vector<Block*> fitting;
    for (const std::size_t each : listed) {
      if (blocks[each].size >= wanted) fitting.push_back(&blocks[each]);
    }
    std::multiset<Block*> visited;
    free_list.for_each(wanted, [&](Block& each) { visited.insert(&each); });
    ASSERT_EQ(visited, std::multiset<Block*>(fitting.begin(), fitting.end())) << "step " << step;

    Block* found = free_list.find_low(wanted, nullptr);
    if (listed.size() <= kSurelyListed) {
      ASSERT_EQ(found, fitting.empty() ? nullptr : fitting.front()) << "step " << step;
    } else {
      const bool has_clear_fit = std::ranges::any_of(
          fitting, [&](const Block* each) { return each->size >= wanted + wanted / 32; });
      ASSERT_TRUE(found != nullptr ? visited.contains(found) : !has_clear_fit) << "step " << step;
    }
  }
}

TEST(FreeList, KeepsAnotherListsBlockUnlessItHasALowerOne) {
  FreeList free_list;
  Block lower;
  Block own;
  Block higher;
  lower.address = 4 * kMiB;
  own.address = 8 * kMiB;
  higher.address = 16 * kMiB;
  lower.size = own.size = higher.size = kMiB;
  free_list.insert(own);
  EXPECT_EQ(free_list.find_low(kMiB, &lower), &lower);
  EXPECT_EQ(free_list.find_low(kMiB, &higher), &own);
  EXPECT_EQ(free_list.find_low(2 * kMiB, &higher), &higher);
}

}  // namespace
}  // namespace memlane::detail
