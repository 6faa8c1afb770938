// A memory fraction bounds its own framework, whatever the pool's other users do.
#include <vector>

#include "integrations/two_frameworks.hpp"

namespace memlane::testing {
namespace {

class FractionBesideOthers : public TwoFrameworks {
 protected:
  double share_of(std::size_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(device().mem_info().total);
  }

  /// `SIZE_MAX` if the request is served.
  static std::size_t largest_request_after_failing(FrameworkAllocator& allocator,
                                                   std::size_t bytes) {
    try {
      static_cast<void>(allocator.allocate(bytes, nullptr));
      return SIZE_MAX;
    } catch (const OutOfMemory& error) {
      return error.figures().largest_request_bytes;
    }
  }
};

TEST_P(FractionBesideOthers, OnesFractionDoesNotCountTheOthersCache) {
  expect_spared(Pool(device()), 32 * kMiB, [&](FrameworkAllocator& other) {
    other.set_fraction(share_of(64 * kMiB));
    take_turns(other);
    EXPECT_TRUE(throws<OutOfMemory>([&] { return other.allocate(80 * kMiB, nullptr); }));
  });
}

TEST_P(FractionBesideOthers, OneThatHasCutUpItsFractionLeavesTheOthersCache) {
  expect_spared(Pool(device()), 24 * kMiB, [&](FrameworkAllocator& other) {
    other.set_fraction(share_of(64 * kMiB));
    const std::vector<void*> blocks = allocate_small_ones(other);
    for (std::size_t each = 0; each < blocks.size(); each += 2) other.deallocate(blocks[each]);
    EXPECT_TRUE(throws<OutOfMemory>([&] { return other.allocate(32 * kMiB, nullptr); }));
    for (std::size_t each = 1; each < blocks.size(); each += 2) other.deallocate(blocks[each]);
  });
}

TEST_P(FractionBesideOthers, OnesFractionDoesNotCountTheHolesBetweenOthersBlocks) {
  for (const bool is_a_framework : {true, false}) {
    const Pool pool(device());
    const Stream stream(device());
    FrameworkAllocator ours(pool);
    FrameworkAllocator theirs(pool);
    std::vector<void*> blocks(100);
    for (void*& each : blocks) {
      const std::size_t bytes = 2 * kMiB + 512;
      each = is_a_framework ? pointer_of(theirs.allocate(bytes, nullptr)) : pool.allocate(bytes);
    }
    for (std::size_t each = 0; each < blocks.size(); each += 2) {
      is_a_framework ? void(theirs.deallocate(blocks[each])) : pool.deallocate(blocks[each]);
    }
    theirs.release_cached();
    ours.set_fraction(share_of(64 * kMiB));
    EXPECT_TRUE(holds(stream, filled(ours, stream, 3, 48 * kMiB), 3));
    EXPECT_TRUE(throws<OutOfMemory>([&] { return ours.allocate(32 * kMiB, nullptr); }));
  }
}

TEST_P(FractionBesideOthers, AllOfOnesFractionIsThereAgainAfterTheyAllocatedInTurns) {
  const Pool pool(device());
  const Stream stream(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  ours.set_fraction(share_of(65 * kMiB));
  interleave(3 * kMiB / 2, ours, theirs);
  EXPECT_TRUE(holds(stream, filled(ours, stream, 3, 64 * kMiB), 3));
}

TEST_P(FractionBesideOthers, OnesFractionDoesNotCountTheHolesBetweenOthersSmallBlocks) {
  const Pool pool(device());
  const Stream stream(device());
  FrameworkAllocator ours(pool);
  std::vector<void*> blocks(400);
  for (void*& each : blocks) each = pool.allocate(kMiB / 4);
  for (std::size_t each = 0; each < blocks.size(); each += 2) pool.deallocate(blocks[each]);
  ours.set_fraction(share_of(65 * kMiB));
  EXPECT_GE(ours.room(), 64 * kMiB);
  EXPECT_TRUE(holds(stream, filled(ours, stream, 3, 64 * kMiB), 3));
}

TEST_P(FractionBesideOthers, OthersPausedAndIdleBlocksDoNotLoosenOnesFraction) {
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  {
    const Scope scope("weights");
    static_cast<void>(theirs.allocate(128 * kMiB, nullptr));
  }
  pool.pause({"weights"});
  ours.set_fraction(share_of(64 * kMiB));
  pool.deallocate(pool.allocate(128 * kMiB));
  static_cast<void>(ours.allocate(48 * kMiB, nullptr));
  EXPECT_TRUE(throws<OutOfMemory>([&] { return ours.allocate(48 * kMiB, nullptr); }));
}

TEST_P(FractionBesideOthers, OnesFractionCountsNeitherItsPausedBlocksNorTheOthersCache) {
  const Pool pool(device());
  const Stream stream(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  ours.set_fraction(share_of(96 * kMiB));
  {
    const Scope scope("weights");
    static_cast<void>(ours.allocate(64 * kMiB, nullptr));
  }
  pool.pause({"weights"});
  allocate_and_free(theirs, 128 * kMiB);
  EXPECT_TRUE(holds(stream, filled(ours, stream, 3, 64 * kMiB), 3));
  EXPECT_GE(pool.stats().reserved_bytes, 192 * kMiB);
}

TEST_P(FractionBesideOthers, OnesFractionBindsItsSmallBlocksThoughMoreLiesIdle) {
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  ours.set_fraction(share_of(32 * kMiB));
  std::vector<void*> others(100);
  for (void*& each : others) each = pool.allocate(kMiB + 512);
  for (void* each : others) pool.deallocate(each);
  device().default_stream().synchronize();
  EXPECT_TRUE(throws<OutOfMemory>([&] { return allocate_small_ones(ours); }));
}

TEST_P(FractionBesideOthers, OneWithAFractionLendsNoHoles) {
  const Pool pool(device(), {.limit = 128 * kMiB});
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  ours.set_fraction(share_of(65 * kMiB));
  const std::vector<void*> blocks = allocate_all(ours, 3 * kMiB / 2);
  for (std::size_t each = 0; each < blocks.size(); each += 2) ours.deallocate(blocks[each]);
  ours.release_cached();
  const BlockInfo large = theirs.allocate(64 * kMiB, nullptr);
  static_cast<void>(allocate_all(theirs, 3 * kMiB / 2));
  theirs.deallocate(pointer_of(large));
  for (std::size_t each = 1; each < blocks.size(); each += 2) ours.deallocate(blocks[each]);
  EXPECT_NO_THROW(static_cast<void>(ours.allocate(56 * kMiB, nullptr)));
}

TEST_P(FractionBesideOthers, OneThatLacksOnlyAPageOfItsFractionLeavesTheOthersCache) {
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  allocate_and_free(theirs, 32 * kMiB);
  ours.set_fraction(share_of(33 * kMiB + 3 * kMiB / 4));
  for (void* block : allocate_all(ours, 5 * kMiB / 4)) ours.deallocate(block);
  ours.release_cached();
  EXPECT_EQ(pool.stats().reserved_bytes, 32 * kMiB);
}

TEST_P(FractionBesideOthers, OnesNewStreamDoesNotInheritTheSegmentsOfADestroyedOne) {
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  {
    const Stream stream(device());
    std::vector<void*> blocks(200);
    for (void*& each : blocks) each = pool.allocate(kMiB / 4, stream);
    for (std::size_t each = 0; each < blocks.size(); each += 2) {
      pool.deallocate(blocks[each], stream);
    }
    stream.synchronize();
  }
  const std::size_t idle = detail::framework::idle_bytes(pool);
  ours.set_fraction(share_of(9 * kMiB));
  EXPECT_LE(allocate_all(ours, kMiB / 4).size(), 36U);
  EXPECT_GE(detail::framework::idle_bytes(pool) + 2 * kMiB, idle);
}

TEST_P(FractionBesideOthers, TheErrorsLargestRequestLeavesOutHolesThatOneMayNotBorrow) {
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  std::vector<void*> blocks(4);
  for (void*& each : blocks) each = pointer_of(theirs.allocate(3 * kMiB / 2, nullptr));
  theirs.deallocate(blocks[1]);
  theirs.release_cached();
  ours.set_fraction(share_of(33 * kMiB + 3 * kMiB / 4));
  static_cast<void>(ours.allocate(32 * kMiB, nullptr));
  EXPECT_EQ(largest_request_after_failing(ours, 3 * kMiB / 2), 0U);
}

TEST_P(FractionBesideOthers, TheErrorsLargestRequestIsNothingOnceTheLiveBlocksPassTheFraction) {
  FrameworkAllocator ours{Pool(device())};
  static_cast<void>(ours.allocate(32 * kMiB, nullptr));
  allocate_and_free(ours, 16 * kMiB);
  ours.set_fraction(share_of(24 * kMiB));
  EXPECT_EQ(largest_request_after_failing(ours, 4 * kMiB), 0U);
}

TEST_P(FractionBesideOthers, TheErrorsLargestRequestSucceedsInPlainAllocationsToo) {
  FrameworkAllocator ours{Pool(device(), {.move_pages = false})};
  ours.set_fraction(share_of(64 * kMiB));
  static_cast<void>(ours.allocate(20 * kMiB, nullptr));
  const std::size_t largest = largest_request_after_failing(ours, 60 * kMiB);
  EXPECT_GT(largest, 40 * kMiB);
  EXPECT_NO_THROW(static_cast<void>(ours.allocate(largest, nullptr)));
}

TEST_P(FractionBesideOthers, AFractionBindsOneAndLeavesThePoolsLimit) {
  const Pool pool(device(), {.limit = 256 * kMiB});
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  ours.set_fraction(share_of(64 * kMiB));
  EXPECT_NO_THROW(static_cast<void>(theirs.allocate(128 * kMiB, nullptr)));
  EXPECT_NO_THROW(static_cast<void>(ours.allocate(48 * kMiB, nullptr)));
  EXPECT_TRUE(throws<OutOfMemory>([&] { return ours.allocate(48 * kMiB, nullptr); }));
  pool.deallocate(pool.allocate(64 * kMiB));
  device().default_stream().synchronize();
  static_cast<void>(ours.allocate(2 * kMiB, nullptr));
  EXPECT_TRUE(throws<OutOfMemory>([&] { return ours.allocate(48 * kMiB, nullptr); }));
  ours.set_fraction(1);
  EXPECT_EQ(pool.limit(), 256 * kMiB);
  EXPECT_TRUE(throws<OutOfMemory>([&] { return ours.allocate(128 * kMiB, nullptr); }));
}

MEMLANE_TEST_ON(FractionBesideOthers, gpu_only());

}  // namespace
}  // namespace memlane::testing
