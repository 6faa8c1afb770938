#include "pool/blocks/size_index.hpp"

#include <algorithm>
#include <deque>
#include <random>
#include <set>

#include <gtest/gtest.h>

namespace memlane::detail {
namespace {

std::size_t random_size(std::mt19937_64& random) {
  const std::size_t bound = std::size_t{1} << (random() % 40);
  return (1 + random() % bound) * kDefaultAlignment;
}

TEST(SizeIndex, FindsAnExactFitThatWasJustFreed) {
  SizeIndex index;
  Block exact;
  Block larger;
  exact.size = 1000 * kDefaultAlignment;
  larger.size = 5000 * kDefaultAlignment;
  index.insert(larger);
  index.insert(exact);
  EXPECT_EQ(index.find(exact.size), &exact);
  EXPECT_EQ(index.find(exact.size + kDefaultAlignment), &larger);
  EXPECT_EQ(index.find(larger.size + kDefaultAlignment), nullptr);
}

TEST(SizeIndex, PrefersALowAddressToACloserFit) {
  SizeIndex index;
  Block low;
  Block high;
  low.address = 1 * kMiB;
  low.size = 9 * kMiB;
  high.address = 100 * kMiB;
  high.size = 2 * kMiB;
  index.insert(low);
  index.insert(high);
  EXPECT_EQ(index.find_low(2 * kMiB, nullptr), &low);
}

TEST(SizeIndex, AgreesWithASetUnderRandomOperations) {
  std::mt19937_64 random(1);
  SizeIndex index;
  std::deque<Block> blocks(300);
  std::set<Block*> listed;
  for (int step = 0; step < 20'000; ++step) {
    Block& block = blocks[random() % blocks.size()];
    if (listed.erase(&block) == 1) {
      index.remove(block);
    } else {
      block.size = random_size(random);
      block.address = random();
      index.insert(block);
      listed.insert(&block);
    }
    const std::size_t wanted = random_size(random);
    std::set<Block*> fitting;
    std::copy_if(listed.begin(), listed.end(), std::inserter(fitting, fitting.end()),
                 [&](const Block* each) { return each->size >= wanted; });
    std::set<Block*> visited;
    index.for_each(wanted, [&](Block& each) { visited.insert(&each); });
    ASSERT_EQ(visited, fitting);

    // Only a block within a bin's width of the request may be overlooked.
    const bool has_clear_fit = std::any_of(fitting.begin(), fitting.end(), [&](const Block* each) {
      return each->size >= wanted + wanted / 32;
    });
    for (Block* found : {index.find(wanted), index.find_low(wanted, nullptr)}) {
      ASSERT_TRUE(found != nullptr ? fitting.contains(found) : !has_clear_fit) << "step " << step;
    }
    ASSERT_EQ(index.empty(), listed.empty());
  }
}

}  // namespace
}  // namespace memlane::detail
