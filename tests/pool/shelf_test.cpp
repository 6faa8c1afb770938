#include "pool/shelf.hpp"

#include <algorithm>
#include <deque>
#include <random>
#include <set>
#include <vector>

#include <gtest/gtest.h>

namespace memlane::detail {
namespace {

TEST(Shelf, AgreesWithASetWhileItFillsAndEmpties) {
  constexpr std::size_t kBlocks = 200;
  constexpr std::size_t kSurelyListed = 16;
  std::mt19937_64 random(2);
  Shelf shelf;
  std::deque<Block> blocks(kBlocks);
  std::set<std::size_t> shelved;  // By address.
  for (int step = 0; step < 12'000; ++step) {
    const bool fills = step / 1500 % 2 == 0;
    const std::size_t number = random() % kBlocks;
    Block& block = blocks[number];
    if (shelved.erase(number) == 1) {
      shelf.remove(block);
    } else if (fills || random() % 32 == 0) {
      block.address = (number + 1) * 1024 * kMiB;
      block.size = (1 + random() % 4000) * kDefaultAlignment;
      shelf.insert(block);
      shelved.insert(number);
    }
    ASSERT_EQ(shelf.empty(), shelved.empty());

    const std::size_t wanted = (1 + random() % 4200) * kDefaultAlignment;
    std::vector<Block*> fitting;
    for (const std::size_t each : shelved) {
      if (blocks[each].size >= wanted) fitting.push_back(&blocks[each]);
    }
    std::multiset<Block*> visited;
    shelf.for_each(wanted, [&](Block& each) { visited.insert(&each); });
    ASSERT_EQ(visited, std::multiset<Block*>(fitting.begin(), fitting.end())) << "step " << step;

    Block* found = shelf.find_low(wanted, nullptr);
    if (shelved.size() <= kSurelyListed) {
      ASSERT_EQ(found, fitting.empty() ? nullptr : fitting.front()) << "step " << step;
    } else {
      const bool has_clear_fit = std::ranges::any_of(
          fitting, [&](const Block* each) { return each->size >= wanted + wanted / 32; });
      ASSERT_TRUE(found != nullptr ? visited.contains(found) : !has_clear_fit) << "step " << step;
    }
  }
}

TEST(Shelf, KeepsAnotherShelfsBlockUnlessItHasALowerOne) {
  Shelf shelf;
  Block lower;
  Block own;
  Block higher;
  lower.address = 4 * kMiB;
  own.address = 8 * kMiB;
  higher.address = 16 * kMiB;
  lower.size = own.size = higher.size = kMiB;
  shelf.insert(own);
  EXPECT_EQ(shelf.find_low(kMiB, &lower), &lower);
  EXPECT_EQ(shelf.find_low(kMiB, &higher), &own);
  EXPECT_EQ(shelf.find_low(2 * kMiB, &higher), &higher);
}

}  // namespace
}  // namespace memlane::detail
