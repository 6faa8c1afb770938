// A request that would fail takes the holes between another framework's blocks.
#include <array>
#include <memory>
#include <random>
#include <vector>

#include "integrations/two_frameworks.hpp"

namespace memlane::testing {
namespace {

class BorrowedHoles : public TwoFrameworks {
 protected:
  /// The lender fills the pool with small blocks and frees every other one. The borrower takes
  /// those holes and frees them. Gives the lender's live blocks.
  static std::vector<void*> borrow_and_free(FrameworkAllocator& lender, NativeStream lenders_stream,
                                            FrameworkAllocator& borrower,
                                            NativeStream borrowers_stream) {
    const std::vector<void*> blocks = allocate_all(lender, kMiB / 4, lenders_stream);
    std::vector<void*> live;
    for (std::size_t each = 0; each < blocks.size(); ++each) {
      each % 2 == 0 ? void(lender.deallocate(blocks[each])) : live.push_back(blocks[each]);
    }
    for (void* each : allocate_all(borrower, kMiB / 4, borrowers_stream)) borrower.deallocate(each);
    return live;
  }
};

TEST_P(BorrowedHoles, OneThatWouldFailGetsTheHolesInTheOthersPages) {
  const Stream stream(device());
  for (const std::size_t bytes : {kMiB / 2, 3 * kMiB / 2}) {
    for (const bool is_emptied : {true, false}) {
      const Pool pool(device(), {.limit = 64 * kMiB});
      FrameworkAllocator ours(pool);
      FrameworkAllocator theirs(pool);
      // Each page has a part of a kept block, and the holes are 1.75 MiB.
      std::vector<BlockInfo> kept;
      std::vector<BlockInfo> temporary;
      for (int pair = 0; pair != 20; ++pair) {
        kept.push_back(filled(theirs, stream, 7, 11 * kMiB / 8));
        temporary.push_back(theirs.allocate(7 * kMiB / 4, stream.native()));
      }
      for (const BlockInfo& each : temporary) theirs.deallocate(pointer_of(each));
      if (is_emptied) theirs.release_cached();

      std::vector<BlockInfo> blocks(24 * kMiB / bytes);
      for (BlockInfo& each : blocks) each = filled(ours, stream, 3, bytes);
      for (const BlockInfo& each : kept) EXPECT_TRUE(holds(stream, each, 7));
      for (const BlockInfo& each : blocks) EXPECT_TRUE(holds(stream, each, 3));
      for (const BlockInfo& each : kept) theirs.deallocate(pointer_of(each));
      for (const BlockInfo& each : blocks) ours.deallocate(pointer_of(each));
      for (FrameworkAllocator* each : {&ours, &theirs}) each->release_cached();
      EXPECT_EQ(pool.stats().reserved_bytes, 0U);
    }
  }
}

TEST_P(BorrowedHoles, OneThatWouldFailGetsTheHolesInTheOthersSegments) {
  const Stream stream(device());
  const Pool pool(device(), {.limit = 8 * kMiB});
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  const std::vector<void*> blocks = allocate_all(theirs, 16 * kKiB);
  for (std::size_t each = 0; each < blocks.size(); each += 2) theirs.deallocate(blocks[each]);
  EXPECT_TRUE(holds(stream, filled(ours, stream, 3, 16 * kKiB), 3));
}

TEST_P(BorrowedHoles, SegmentsComeBackOnceTheBorrowedHolesInThemAreFreed) {
  const Stream stream(device());
  for (const bool lends_to_itself : {false, true}) {
    const Pool pool(device(), {.limit = 32 * kMiB});
    FrameworkAllocator lender(pool);
    FrameworkAllocator other(pool);
    FrameworkAllocator& borrower = lends_to_itself ? lender : other;
    const std::vector<void*> live = borrow_and_free(lender, nullptr, borrower, stream.native());
    for (void* each : live) lender.deallocate(each);
    FrameworkAllocator& asker = lends_to_itself ? other : lender;
    EXPECT_TRUE(holds(stream, filled(asker, stream, 3, 30 * kMiB), 3));
  }
}

TEST_P(BorrowedHoles, TheBorrowerKeepsItsCacheIfAGraphKeepsTheLendersSegments) {
  const Stream stream(device());
  const Pool pool(device(), {.limit = 64 * kMiB});
  FrameworkAllocator lender(pool);
  FrameworkAllocator borrower(pool);
  const BlockInfo large = borrower.allocate(8 * kMiB, nullptr);
  const std::vector<void*> live = borrow_and_free(lender, stream.native(), borrower, nullptr);
  borrower.deallocate(pointer_of(large));
  const auto graph = std::make_shared<int>();
  lender.hold_for_graph(stream.native(), graph);
  for (void* each : live) lender.deallocate(each);
  EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(48 * kMiB); }));
  EXPECT_EQ(borrower.stats().reserved_bytes.current, 8 * kMiB);
}

TEST_P(BorrowedHoles, AHoleThatWasBorrowedAndFreedServesItsLenderAgain) {
  const Stream stream(device());
  const Pool pool(device(), {.limit = 8 * kMiB});
  FrameworkAllocator lender(pool);
  FrameworkAllocator borrower(pool);
  lender.deallocate(allocate_all(lender, 16 * kKiB).front());
  borrower.deallocate(pointer_of(filled(borrower, stream, 2, 16 * kKiB)));
  EXPECT_TRUE(holds(stream, filled(lender, stream, 3, 16 * kKiB), 3));
}

TEST_P(BorrowedHoles, NoRandomRequestFailsThatEmptyingBothCachesWouldServe) {
  constexpr int kSteps = 4000;
  const std::array streams{Stream(device()), Stream(device()), Stream(device())};
  for (unsigned seed = 0; seed != 8; ++seed) {
    std::mt19937 random(seed);
    const Pool pool(device(), {.limit = 16 * kMiB});
    std::array frameworks{FrameworkAllocator(pool), FrameworkAllocator(pool)};
    std::vector<std::pair<FrameworkAllocator*, void*>> live;
    for (int step = 0; step != kSteps; ++step) {
      FrameworkAllocator& asker = frameworks[random() % frameworks.size()];
      const std::size_t bytes = 1 + random() % (random() % 8 == 0 ? 4 * kMiB : kMiB / 2);
      NativeStream stream = streams[random() % streams.size()].native();
      const auto ask = [&] {
        live.emplace_back(&asker, pointer_of(asker.allocate(bytes, stream)));
      };
      if (!throws<OutOfMemory>(ask)) continue;
      for (FrameworkAllocator& each : frameworks) each.release_cached();
      ASSERT_TRUE(throws<OutOfMemory>(ask)) << "seed " << seed << ", step " << step;
      const unsigned kept_in_four = random() % 4;
      std::erase_if(live, [&](const auto& block) {
        return random() % 4 >= kept_in_four && block.first->deallocate(block.second).has_value();
      });
    }
  }
}

MEMLANE_TEST_ON(BorrowedHoles, gpu_only());

}  // namespace
}  // namespace memlane::testing
