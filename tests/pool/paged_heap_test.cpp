// Ranges and pages with no driver: a source that only keeps books, and a stream that is a counter.
#include "pool/pages/paged_heap.hpp"

#include <iterator>
#include <map>
#include <random>
#include <set>
#include <tuple>

#include <gtest/gtest.h>

#include <memlane/error.hpp>

namespace memlane::detail {
namespace {

constexpr std::size_t kPage = 2 * kMiB;

class Books final : public MemorySource {
 public:
  explicit Books(bool aliasing) : aliasing_(aliasing) {}

  [[nodiscard]] MemoryTraits traits() const override {
    return {.virtual_memory = true, .aliasing = aliasing_};
  }
  [[nodiscard]] std::size_t available() const override { return 0; }
  Address allocate_chunk(std::size_t /*bytes*/) override { throw OutOfMemory("no chunks"); }
  void free_chunk(Address /*address*/, std::size_t /*bytes*/) noexcept override { ADD_FAILURE(); }

  Address reserve(std::size_t bytes, std::size_t /*alignment*/) override {
    ++reservations;
    return std::exchange(next_address_, next_address_ + bytes);
  }
  void unreserve(Address /*address*/, std::size_t /*bytes*/) noexcept override { --reservations; }

  PageHandle create_page(std::size_t /*bytes*/) override {
    maybe_fail();
    return *pages.insert(++last_page_).first;
  }
  void release_page(PageHandle page) noexcept override {
    EXPECT_EQ(pages.erase(page), 1U);
    for (const auto& mapping : mappings) EXPECT_NE(mapping.second, page) << "still mapped";
  }

  void map(Address address, std::size_t /*bytes*/, PageHandle page) override {
    maybe_fail();
    EXPECT_TRUE(mappings.emplace(address, page).second) << "mapped twice";
    ++maps;
  }
  bool unmap(Address address, std::size_t /*bytes*/) noexcept override {
    EXPECT_FALSE(in_use.contains(address)) << "unmapped under pending work";
    EXPECT_EQ(mappings.erase(address), 1U);
    return true;
  }

  std::set<PageHandle> pages;
  std::map<Address, PageHandle> mappings;
  std::set<Address> in_use;  ///< Slots that work queued on the stream names.
  int reservations = 0;
  std::size_t maps = 0;
  int calls_until_failure = -1;

 private:
  void maybe_fail() {
    if (calls_until_failure-- == 0) throw OutOfMemory("refused");
  }

  bool aliasing_;
  Address next_address_ = Address{1} << 40;
  PageHandle last_page_ = 0;
};

/// The parameter says whether pages can be aliased.
class PagedHeapTest : public ::testing::TestWithParam<bool> {
 protected:
  PagedHeapTest() { heap_.blocks().reserve(0, &context_.timeline); }
  ~PagedHeapTest() override { books_.in_use.clear(); }

  ReuseCheck reuse() { return {call_, ++round_, waits_}; }

  Block* take(Extent extent, std::size_t room = 0) {
    Block* block = heap_.take_ready(extent, context_.timeline);
    ReuseCheck search = reuse();
    while (block == nullptr) {
      block = heap_.commit(heap_.plan(extent, room, search, WaitPolicy::none), {room, SIZE_MAX},
                           search);
    }
    live_.push_back(block);
    return block;
  }

  /// Frees with work pending on the whole block.
  void give(Block* block) {
    std::erase(live_, block);
    for (Address at = align_down(block->address, kPage); at < block->end(); at += kPage) {
      books_.in_use.insert(at);
    }
    heap_.free(*block, {&context_.timeline, context_.timeline.open_tick()});
  }

  void finish_work() {
    context_.timeline.settle();
    books_.in_use.clear();
  }

  void expect_sound() {
    std::set<std::tuple<PageHandle, std::size_t, std::size_t>> pieces;
    for (const Block* block : live_) {
      for (Address at = block->address; at < block->end(); at = align_up(at + 1, kPage)) {
        const auto mapping = books_.mappings.find(align_down(at, kPage));
        ASSERT_NE(mapping, books_.mappings.end()) << "a live block is not mapped";
        const std::size_t size = std::min(block->end(), align_up(at + 1, kPage)) - at;
        ASSERT_TRUE(pieces.emplace(mapping->second, at % kPage, at % kPage + size).second);
      }
    }
    const auto overlaps = [](const auto& low, const auto& high) {
      return std::get<0>(low) == std::get<0>(high) && std::get<2>(low) > std::get<1>(high);
    };
    ASSERT_EQ(std::adjacent_find(pieces.begin(), pieces.end(), overlaps), pieces.end());
    ASSERT_EQ(account_.reserved, books_.pages.size() * kPage);
    if (!live_.empty()) expect_tiled(*live_.back()->region);
  }

  static void expect_tiled(const Region& region) {
    Address at = region.base;
    for (const Block* block = region.first; block != nullptr; block = block->after) {
      ASSERT_EQ(block->address, at);
      at = block->end();
      for (Address in = block->address; in < at; in = align_up(in + 1, kPage)) {
        const std::size_t slot = (in - region.base) / kPage;
        const bool active = region.page_at(slot) != nullptr && !region.is_inactive(slot);
        ASSERT_EQ(active, block->state != BlockState::gap);
      }
    }
    ASSERT_EQ(at, region.base + region.size);
  }

  Books books_{GetParam()};
  MemoryAccount account_{books_};
  StreamContext context_{0};
  CallContext call_{context_};
  PagedHeap heap_{account_, kPage, 64 * kPage, true};
  std::vector<Block*> live_;
  std::uint64_t round_ = 0;
  std::uint64_t waits_ = 0;
};

TEST_P(PagedHeapTest, ScatteredIdlePagesServeOneLargeRequest) {
  std::vector<Block*> blocks(8);
  for (Block*& block : blocks) block = take({kPage});
  for (std::size_t odd = 1; odd < blocks.size(); odd += 2) give(blocks[odd]);
  finish_work();
  take({4 * kPage});
  EXPECT_EQ(account_.reserved, 8 * kPage);
  EXPECT_EQ(account_.page_moves, 3U);  // The last idle page is where the request starts.
  expect_sound();
}

TEST_P(PagedHeapTest, ARepeatedPatternMapsNothingOnceItsPagesAreAliased) {
  std::size_t first_maps = 0;
  for (int repeat = 0; repeat < 5; ++repeat) {
    Block* hole = take({3 * kPage});
    Block* wall = take({kPage});
    give(hole);
    finish_work();
    give(take({4 * kPage}));
    give(wall);
    finish_work();
    if (repeat == 0) first_maps = books_.maps;
  }
  EXPECT_EQ(books_.maps == first_maps, GetParam());
  EXPECT_EQ(account_.reserved, 5 * kPage);
}

TEST_P(PagedHeapTest, PagesMadeAmongAliasesComeToRestBesideTheOthers) {
  if (!GetParam()) GTEST_SKIP() << "a page has one place";
  std::vector<Block*> blocks(8);
  for (Block*& block : blocks) block = take({kPage});
  for (std::size_t even = 0; even < blocks.size(); even += 2) give(blocks[even]);
  finish_work();
  give(take({4 * kPage}));
  finish_work();
  for (int hole = 0; hole < 4; ++hole) take({kPage});
  take({2 * kPage});
  ASSERT_EQ(account_.reserved, 10 * kPage);
  while (!live_.empty()) give(live_.back());
  EXPECT_NE(heap_.take_ready({10 * kPage}, context_.timeline), nullptr);
}

TEST_P(PagedHeapTest, APageUnderAnotherBlockGainsNoAlias) {
  if (!GetParam()) GTEST_SKIP() << "a page has one place";
  std::vector<Block*> blocks(8);
  for (Block*& block : blocks) block = take({kPage});
  for (std::size_t even = 0; even < blocks.size(); even += 2) give(blocks[even]);
  finish_work();
  Block* wide = take({4 * kPage});
  const Block* neighbour = take({kPage / 2});
  give(wide);
  for (int hole = 0; hole < 4; ++hole) take({kPage});
  finish_work();
  const Region& region = *neighbour->region;
  const Page& page = *region.page_at((neighbour->address - region.base) / kPage);
  ASSERT_EQ(page.mappings.size(), 1U);
  ASSERT_EQ(take({kPage + kPage / 2})->address, neighbour->end());
  EXPECT_EQ(page.mappings.size(), 1U);
}

TEST_P(PagedHeapTest, TwoLayoutsThatTakeTurnsStopReplacingEachOthersPages) {
  if (!GetParam()) GTEST_SKIP() << "a page has one place";
  std::vector<Block*> blocks(24);
  for (Block*& block : blocks) block = take({kPage});
  for (std::size_t even = 2; even < blocks.size(); even += 2) give(blocks[even]);
  Block* wanderer = blocks[0];
  const auto take_a_turn = [&] {
    give(take({11 * kPage}));
    give(std::exchange(wanderer, take({kPage})));
    finish_work();
  };
  finish_work();
  for (int turn = 0; turn < 40; ++turn) take_a_turn();
  const std::size_t maps = books_.maps;
  for (int turn = 0; turn < 40; ++turn) take_a_turn();
  EXPECT_EQ(books_.maps, maps);
  EXPECT_EQ(account_.reserved, 24 * kPage);
  expect_sound();
}

TEST_P(PagedHeapTest, RandomOperationsAndFailuresKeepEveryInvariant) {
  std::mt19937_64 random(3);
  for (int step = 0; step < 6000 && !HasFailure(); ++step) {
    const std::uint64_t dice = random() % 100;
    if (dice < 3) {
      finish_work();
    } else if (dice < 5) {
      heap_.release_idle(random() % (20 * kPage), reuse());
    } else if (!live_.empty() && (dice < 50 || live_.size() > 24)) {
      give(live_[random() % live_.size()]);
    } else {
      const std::size_t size = random() % (random() % 4 == 0 ? 12 * kPage : 2 * kPage);
      const std::size_t alignment = kDefaultAlignment << (random() % 8 == 0 ? random() % 17 : 0);
      books_.calls_until_failure = random() % 10 == 0 ? static_cast<int>(random() % 6) : -1;
      const std::size_t before = account_.reserved;
      try {
        const Block* block =
            take({align_up(size + 1, kDefaultAlignment), alignment}, random() % 8 == 0 ? kPage : 0);
        ASSERT_EQ(block->address % alignment, 0U);
        ASSERT_GT(block->size, size);
      } catch (const OutOfMemory&) {
        ASSERT_EQ(account_.reserved, before);
      }
    }
    expect_sound();
  }
  EXPECT_GT(account_.page_moves, 100U);

  while (!live_.empty()) give(live_.back());
  finish_work();
  heap_.release_idle(SIZE_MAX, reuse());
  EXPECT_EQ(account_.reserved, 0U);
  EXPECT_TRUE(books_.pages.empty());
  EXPECT_TRUE(books_.mappings.empty());
  EXPECT_EQ(books_.reservations, 0);
}

TEST_P(PagedHeapTest, StaleSlotsAreBoundedOnceTheirWorkIsOver) {
  PageTable table(account_, kPage, AddressUse::heap);
  Region& region = table.add_region(1000 * kPage, 0);
  std::vector<Page*> spare;
  const auto move_page_to = [&](std::size_t slot) {
    std::vector<Page*> pages(1);
    table.map_missing(region, slot, pages, spare);
    table.settle(*pages[0], {&region, slot}, {&context_.timeline, context_.timeline.open_tick()});
    table.prune(reuse());
    spare = pages;
  };
  for (std::size_t slot = 0; slot < 200; ++slot) move_page_to(slot);
  EXPECT_EQ(books_.mappings.size(), GetParam() ? 200U : 1U);
  for (std::size_t slot = 200; slot < 1000; ++slot) {
    finish_work();
    move_page_to(slot);
    ASSERT_LE(books_.mappings.size(), 100U);
  }
  EXPECT_EQ(books_.pages.size(), 1U);
}

INSTANTIATE_TEST_SUITE_P(, PagedHeapTest, ::testing::Bool(),
                         [](const auto& each) { return each.param ? "aliased" : "unmapped"; });

}  // namespace
}  // namespace memlane::detail
