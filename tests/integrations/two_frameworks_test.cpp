// What frameworks that share a pool take from each other, and when.
#include "integrations/two_frameworks.hpp"

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

namespace memlane::testing {
namespace {

TEST_P(TwoFrameworks, EmptyingOnesCacheLeavesTheOthers) {
  for (const std::size_t bytes : {4 * kKiB, 24 * kMiB}) {
    expect_spared(Pool(device()), bytes, [](FrameworkAllocator& other) {
      allocate_and_free(other, 32 * kMiB);
      other.release_cached();
      EXPECT_LT(other.stats().reserved_bytes.current, 16 * kMiB);
    });
  }
}

TEST_P(TwoFrameworks, EmptyingOnesCacheReturnsAllOfItThoughTheyAllocatedInTurns) {
  for (const std::size_t bytes : {96 * kKiB, 3 * kMiB / 2, 3 * kMiB, 20 * kMiB}) {
    const Pool alone(device());
    const Pool shared(device());
    FrameworkAllocator by_itself(alone);
    FrameworkAllocator ours(shared);
    FrameworkAllocator theirs(shared);
    const auto nothing = [] { return nullptr; };
    interleave(
        bytes, nothing, [](void*) {}, by_itself);
    interleave(bytes, ours, theirs);
    ours.release_cached();
    EXPECT_EQ(ours.stats().reserved_bytes.current, 0U) << bytes;
    EXPECT_EQ(shared.stats().reserved_bytes, alone.stats().reserved_bytes) << bytes;
    theirs.release_cached();

    interleave(
        bytes, [&] { return shared.allocate(bytes); },
        [&](void* block) { detail::framework::deallocate_after_device(shared, block); }, theirs);
    release_cached(shared);
    EXPECT_LE(shared.stats().reserved_bytes, alone.stats().reserved_bytes) << bytes;
  }
}

TEST_P(TwoFrameworks, NumbasAndRmmsFreesLeaveTheirCaches) {
  const Pool pool(device());
  expect_spared(pool, 24 * kMiB, [&](FrameworkAllocator& /*other*/) {
    detail::framework::deallocate_after_device(pool, pool.allocate(kMiB));
    detail::framework::wait_for_device(pool);
    release_cached(pool);
  });
}

TEST_P(TwoFrameworks, OneThatRunsOutEmptiesItsOwnCacheFirst) {
  expect_spared(Pool(device(), {.limit = 96 * kMiB}), 24 * kMiB, take_turns);
}

TEST_P(TwoFrameworks, OneThatRunsOutReleasesItsOwnSegmentsFirst) {
  expect_spared(Pool(device(), {.limit = 96 * kMiB}), 24 * kMiB, [](FrameworkAllocator& other) {
    static constexpr detail::AddressRange kSegment{64 * kMiB, 112 * kMiB};
    other.add_segment(kSegment);
    other.on_shortage([&other] { other.remove_segment(kSegment); });
    allocate_and_free(other, 48 * kMiB);
    other.release_cached();
  });
}

TEST_P(TwoFrameworks, ARequestThatMustFailLeavesTheOthersCache) {
  expect_spared(Pool(device()), 24 * kMiB, [&](FrameworkAllocator& other) {
    const BlockInfo kept = other.allocate(256 * kMiB, nullptr);
    const std::size_t too_much = device().mem_info().total - 128 * kMiB;
    EXPECT_TRUE(throws<OutOfMemory>([&] { return other.allocate(too_much, nullptr); }));
    other.deallocate(pointer_of(kept));
  });
}

TEST_P(TwoFrameworks, ASegmentThatCannotFitLeavesTheOthersCache) {
  expect_spared(Pool(device()), 24 * kMiB, [&](FrameworkAllocator& other) {
    EXPECT_FALSE(other.reclaim(2 * device().mem_info().total, [] { return false; }));
  });
}

TEST_P(TwoFrameworks, OneThatHasCutUpTheLimitLeavesACacheTooSmallToHelp) {
  expect_spared(Pool(device(), {.limit = 256 * kMiB}), 8 * kMiB, [](FrameworkAllocator& other) {
    std::vector<void*> blocks(200);
    for (void*& each : blocks) each = pointer_of(other.allocate(kMiB + 512, nullptr));
    for (std::size_t each = 0; each < blocks.size(); each += 2) other.deallocate(blocks[each]);
    EXPECT_TRUE(throws<OutOfMemory>([&] { return other.allocate(128 * kMiB, nullptr); }));
    for (std::size_t each = 1; each < blocks.size(); each += 2) other.deallocate(blocks[each]);
  });
}

TEST_P(TwoFrameworks, OnesPeakOfReservedIsNotRaisedByTheOthersCalls) {
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  std::atomic<bool> is_done{false};
  const std::jthread other([&] {
    while (!is_done) theirs.deallocate(pointer_of(theirs.allocate(64 * kMiB, nullptr)));
  });
  for (int look = 0; look != 20000; ++look) static_cast<void>(ours.stats());
  is_done = true;
  EXPECT_EQ(ours.stats().reserved_bytes.peak, 0U);
}

TEST_P(TwoFrameworks, ReservedLeavesOutTheOthersSmallBlocksWhereverTheyAreCached) {
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  for (void* block : allocate_small_ones(theirs)) theirs.deallocate(block);
  EXPECT_LT(ours.stats().reserved_bytes.current, 2 * kMiB);
  ours.release_cached();  // It takes empty segments out of every stream's cache.
  EXPECT_LT(ours.stats().reserved_bytes.current, 2 * kMiB);
  EXPECT_GE(theirs.stats().reserved_bytes.current, 50 * kMiB);
}

TEST_P(TwoFrameworks, TheOthersCacheGoesBeforeTheProgramsCallbackIsAsked) {
  const Pool pool(device(), {.limit = 64 * kMiB});
  FrameworkAllocator theirs(pool);
  bool was_asked = false;
  pool.set_out_of_memory_callback([&](std::size_t) {
    was_asked = true;
    return false;
  });
  allocate_and_free(theirs, 48 * kMiB);
  pool.deallocate(pool.allocate(48 * kMiB));
  EXPECT_FALSE(was_asked);
}

TEST_P(TwoFrameworks, ARequestDoesNotFailWhileTheOtherEmptiesItsCache) {
  const Pool pool(device(), {.limit = 128 * kMiB});
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  for (int round = 0; round != 200; ++round) {
    theirs.deallocate(pointer_of(theirs.allocate(120 * kMiB, nullptr)));
    {
      const std::jthread emptying([&] { theirs.release_cached(); });
      EXPECT_NO_THROW(ours.deallocate(pointer_of(ours.allocate(32 * kMiB, nullptr))));
    }
    ours.release_cached();
  }
}

TEST_P(TwoFrameworks, SmallBlocksThatNumbaHasFreedCountAsIdle) {
  const Pool pool(device());
  const FrameworkAllocator ours(pool);
  std::vector<void*> blocks(100);
  for (void*& each : blocks) each = pool.allocate(kMiB / 2);
  for (void* each : blocks) pool.deallocate(each);
  EXPECT_EQ(detail::framework::idle_bytes(pool), pool.stats().reserved_bytes);
  EXPECT_GE(ours.stats().reserved_bytes.current, 50 * kMiB);
}

TEST_P(TwoFrameworks, OneThatWouldStillFailGetsTheOthersCache) {
  const Stream stream(device());
  const Pool pool(device(), {.limit = 64 * kMiB});
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  allocate_and_free(theirs, 48 * kMiB);
  EXPECT_TRUE(holds(stream, filled(ours, stream, 3, 48 * kMiB), 3));
}

TEST_P(TwoFrameworks, EmptyingOnesCacheWaitsForNothingIfOnlyTheOtherHasMemoryToGive) {
  const Stream busy(device());
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  static_cast<void>(ours.allocate(512, nullptr));
  ours.deallocate(pointer_of(ours.allocate(512, nullptr)));
  allocate_and_free(theirs, 32 * kMiB);
  const Stall stall(busy);
  ours.release_cached();
  EXPECT_TRUE(stall.is_holding());
}

TEST_P(TwoFrameworks, ReservedLeavesOutWhatIsPausedAndWhatTheOtherHolds) {
  const Stream stream(device());
  const Pool pool(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  const auto unused = [&] {
    return ours.stats().reserved_bytes.current - ours.stats().all.bytes.current;
  };
  {
    const Scope scope("weights");
    static_cast<void>(ours.allocate(8 * kMiB, stream.native()));
  }
  const BlockInfo others = theirs.allocate(48 * kMiB, stream.native());
  EXPECT_FALSE(ours.deallocate(pointer_of(others)));
  EXPECT_EQ(unused(), 0U);
  pool.pause({"weights"});
  EXPECT_EQ(ours.stats().all.bytes.current, 0U);
  EXPECT_EQ(unused(), 0U);
  pool.resume("weights");
  theirs.deallocate(pointer_of(others));
  EXPECT_EQ(unused(), 0U);
  pool.deallocate(pool.allocate(32 * kMiB));
  EXPECT_EQ(unused(), 32 * kMiB);
  EXPECT_EQ(ours.stats().idle_bytes, 32 * kMiB);
}

TEST_P(TwoFrameworks, ShareAStreamButNotWhatItFrees) {
  for (const std::size_t bytes : {4 * kKiB, 8 * kMiB}) {
    const Pool pool(device());
    const Stream stream(device());
    FrameworkAllocator ours(pool);
    FrameworkAllocator theirs(pool);
    const BlockInfo freed = ours.allocate(bytes, stream.native());
    ours.deallocate(pointer_of(freed));
    EXPECT_NE(theirs.allocate(bytes, stream.native()).address, freed.address);
    EXPECT_EQ(ours.allocate(bytes, stream.native()).address, freed.address);
  }
}

TEST_P(TwoFrameworks, OnlyTheOwnerReleasesWhatAKnownGraphMayUse) {
  const Pool pool(device());
  const Stream stream(device());
  FrameworkAllocator ours(pool);
  FrameworkAllocator theirs(pool);
  const auto graph = std::make_shared<char>();
  const BlockInfo workspace = filled(ours, stream, 5, 8 * kMiB);
  ours.hold_for_graph(stream.native(), graph);
  ours.deallocate(pointer_of(workspace));
  {
    const Scope scope("cache");
    static_cast<void>(theirs.allocate(8 * kMiB, nullptr));
  }
  pool.pause({"cache"});
  pool.resume("cache");
  theirs.release_cached();
  EXPECT_TRUE(holds(stream, workspace, 5));
  ours.release_cached();
  EXPECT_EQ(pool.stats().reserved_bytes, 8 * kMiB);
}

MEMLANE_TEST_ON(TwoFrameworks, gpu_only());

}  // namespace
}  // namespace memlane::testing
