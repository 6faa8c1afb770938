#include "pool/blocks/stream_cache.hpp"

#include <iterator>
#include <map>
#include <random>

#include <gtest/gtest.h>

namespace memlane::detail {
namespace {

TEST(StreamCache, KeepsBlocksApartAndMergesThemAllAgain) {
  std::mt19937_64 random(2);
  StreamCache cache;
  std::map<Address, std::size_t> live;
  std::map<Address, std::size_t> segments;
  std::size_t live_bytes = 0;
  Address next_segment = kMiB;
  const auto free_one = [&](auto block) {
    cache.free(*cache.find(block->first), 0);
    ASSERT_EQ(cache.find(block->first), nullptr);
    live_bytes -= block->second;
    live.erase(block);
  };

  for (int step = 0; step < 30'000; ++step) {
    if (!live.empty() && random() % 100 < (step % 6000 < 3000 ? 30U : 70U)) {
      const auto block = live.lower_bound(random() % next_segment);
      free_one(block != live.end() ? block : live.begin());
      continue;
    }
    const std::size_t bytes = 1 + random() % (std::size_t{1} << (random() % 19));
    const Extent extent{align_up(bytes, kDefaultAlignment), kDefaultAlignment << (random() % 5)};
    const Block* block = cache.allocate(extent, bytes);
    if (block == nullptr) {
      const std::size_t size = cache.segment_size_for(extent);
      cache.prepare_for_segment();
      block = &cache.allocate_from(cache.add_segment(next_segment, size, 0), extent, bytes);
      segments[next_segment] = size;
      next_segment += size;
    }
    ASSERT_EQ(block->address % extent.alignment, 0U);
    const auto segment = std::prev(segments.upper_bound(block->address));
    ASSERT_LE(block->address + bytes, segment->first + segment->second);
    const auto above = live.lower_bound(block->address);
    ASSERT_TRUE(above == live.end() || block->address + bytes <= above->first);
    ASSERT_TRUE(above == live.begin() ||
                std::prev(above)->first + std::prev(above)->second <= block->address);
    live[block->address] = bytes;
    live_bytes += bytes;
    ASSERT_EQ(cache.live_bytes(), live_bytes);
    ASSERT_EQ(cache.live_blocks(), live.size());
  }

  while (!live.empty()) free_one(live.begin());
  cache.collect([](const Stamp&) { return true; });
  while (cache.has_empty_segment()) ASSERT_EQ(segments.erase(cache.remove_empty_segment()), 1U);
  EXPECT_TRUE(segments.empty());
}

TEST(StreamCache, SizesSegmentsToHoldAWholeNumberOfARequest) {
  const StreamCache cache;
  for (const std::size_t size : {256U, 768U, 100'096U, 700'160U}) {
    EXPECT_EQ(cache.segment_size_for({size}) % size, 0U) << size;
  }
}

}  // namespace
}  // namespace memlane::detail
