// Blocks on the frameworks' terms.
#include <thread>

#include <memlane/memlane.hpp>

#include "integrations/fixture.hpp"
#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "kit/throws.hpp"
#include "pool/pool_core.hpp"

namespace memlane::testing {
namespace {

class FrameworkBlocks : public BackendTest {};

TEST_P(FrameworkBlocks, AreRoundedAlignedAndCounted) {
  const Pool pool(device());
  const Stream stream = device().default_stream();
  FrameworkAllocator allocator(pool);
  void* someone_elses = pool.allocate(1, stream);
  const BlockInfo small = filled(allocator, stream, 1, 100);
  const BlockInfo large = filled(allocator, stream, 2, 3 * kMiB + 1);
  EXPECT_EQ(small.address % 512, 0U);
  EXPECT_TRUE(holds(stream, small, 1));
  EXPECT_TRUE(holds(stream, large, 2));
  EXPECT_EQ(allocator.stats().small.bytes.current, 512U);
  EXPECT_EQ(allocator.stats().large.bytes.current, 3 * kMiB + 512);
  EXPECT_EQ(allocator.stats().all.requested_bytes.current, 3 * kMiB + 101);

  EXPECT_FALSE(allocator.deallocate(someone_elses));
  EXPECT_TRUE(allocator.deallocate(pointer_of(large)));
  EXPECT_FALSE(allocator.deallocate(pointer_of(large)));
  EXPECT_EQ(allocator.stats().all.bytes.peak, 3 * kMiB + 1024);
  allocator.reset_peaks();
  EXPECT_EQ(allocator.stats().all.bytes.peak, 512U);

  allocator.deallocate(pointer_of(small));
  pool.deallocate(someone_elses, stream);
  allocator.release_cached();
  const auto reserved = allocator.stats().reserved_bytes;
  EXPECT_EQ(reserved.current, 0U);
  EXPECT_GE(reserved.removed, 3 * kMiB);
}

TEST_P(FrameworkBlocks, WaitForWorkQueuedAfterRecordStream) {
  for (const bool side_lasts : {true, false}) {
    for (const std::size_t bytes : {4 * kKiB, 6 * kMiB}) {
      const Stream main(device());
      const Stream side(device());
      FrameworkAllocator allocator{Pool(device())};
      const BlockInfo first = allocator.allocate(bytes, main.native());
      ASSERT_TRUE(allocator.record_stream(pointer_of(first), {0, side.native(), side_lasts}));
      Stall stall(side);
      queue_fill(side, pointer_of(first), 1, bytes);
      allocator.deallocate(pointer_of(first));
      const BlockInfo second = filled(allocator, main, 2, bytes);
      stall.release();
      side.synchronize();
      EXPECT_TRUE(holds(main, second, 2));
    }
  }
}

TEST_P(FrameworkBlocks, StayWithTheirStreamWhileAStreamThatThePoolNeverSawUsesThem) {
  for (const std::size_t bytes : {kMiB / 2, 24 * kMiB}) {
    const Stream own(device());
    const Stream third(device());
    const ForeignStream unseen(device());
    FrameworkAllocator allocator{Pool(device())};
    const BlockInfo first = allocator.allocate(bytes, own.native());
    Stall stall(unseen.handle());
    queue_fill(unseen.handle(), pointer_of(first), 1, bytes);
    allocator.deallocate(pointer_of(first));
    own.synchronize();
    allocator.pool().trim();
    const BlockInfo second = filled(allocator, third, 2, bytes);
    const DeviceMemory third_partys(bytes, device(), {.stream = third, .pool = allocator.pool()});
    queue_fill(third, third_partys.data(), 3, bytes);
    third.synchronize();
    EXPECT_EQ(allocator.allocate(bytes, own.native()).address, first.address);
    EXPECT_TRUE(stall.is_holding());
    stall.release();
    Stream(unseen.handle()).synchronize();
    EXPECT_TRUE(holds(third, second, 2));
    EXPECT_TRUE(holds(third, third_partys.data(), 3, bytes));
  }
}

TEST_P(FrameworkBlocks, ServeTheirOwnStreamInAnySizeWhileTheHostRunsAhead) {
  const Stream copy(device());
  const Stream main(device());
  FrameworkAllocator allocator{Pool(device())};
  const Stall stall(main);
  for (std::size_t batch = 0; batch != 60; ++batch) {
    const BlockInfo block = allocator.allocate((20 + batch * 7 % 13) * kMiB, copy.native());
    allocator.deallocate(pointer_of(block), lasting(main));
  }
  EXPECT_LE(allocator.stats().reserved_bytes.peak, 40 * kMiB);
}

TEST_P(FrameworkBlocks, ServeAnyStreamAfterABarrierUnlessAGraphLives) {
  const Stream own(device());
  const Stream other(device());
  FrameworkAllocator allocator{Pool(device())};
  const auto reserved_after_a_turn = [&](const Stream& stream) {
    allocator.deallocate(pointer_of(allocator.allocate(32 * kMiB, stream.native())));
    pass_barrier(allocator.pool());
    return allocator.pool().stats().reserved_bytes;
  };
  EXPECT_EQ(reserved_after_a_turn(own), 32 * kMiB);
  EXPECT_LE(reserved_after_a_turn(other), 36 * kMiB);

  const auto graph = std::make_shared<char>();
  allocator.hold_for_graph(own.native(), graph);
  reserved_after_a_turn(own);
  EXPECT_GE(reserved_after_a_turn(other), 64 * kMiB);
}

TEST_P(FrameworkBlocks, FreedDuringAWaitAreNotCoveredByIt) {
  const Stream own(device());
  const Stream other(device());
  FrameworkAllocator allocator{Pool(device())};
  const BlockInfo first = allocator.allocate(32 * kMiB, own.native());
  detail::Reclaimer& reclaimer = allocator.pool().core().reclaimer;
  const detail::Barrier barrier = reclaimer.begin_barrier({.takes_from_others = true});
  allocator.deallocate(pointer_of(first));
  reclaimer.end_barrier(barrier);
  static_cast<void>(allocator.allocate(32 * kMiB, other.native()));
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 64 * kMiB);
}

TEST_P(FrameworkBlocks, NeverMakeAStreamWaitForAnother) {
  const Stream first(device());
  const Stream second(device());
  const Pool pool(device(), {.stream_waits = true});
  FrameworkAllocator allocator(pool);
  pool.deallocate(pool.allocate(2 * kMiB, second), second);
  const Stall stall(first);
  pool.deallocate(pool.allocate(32 * kMiB, first), first);
  static_cast<void>(allocator.allocate(32 * kMiB, second.native()));
  EXPECT_EQ(pool.stats().stream_waits, 0U);
  EXPECT_TRUE(stall.is_holding());
}

TEST_P(FrameworkBlocks, EmptyingACacheThatHasNothingToGiveWaitsForNothing) {
  const Stream own(device());
  const Stream busy(device());
  FrameworkAllocator allocator{Pool(device())};
  static_cast<void>(allocator.allocate(512, own.native()));
  allocator.deallocate(pointer_of(allocator.allocate(512, own.native())));
  const Stall stall(busy);
  allocator.release_cached();
  EXPECT_TRUE(stall.is_holding());
}

TEST_P(FrameworkBlocks, OutliveTheirStream) {
  FrameworkAllocator allocator{Pool(device())};
  auto doomed = std::make_optional<ForeignStream>(device());
  const BlockInfo first = allocator.allocate(6 * kMiB, doomed->handle());
  queue_fill(doomed->handle(), pointer_of(first), 1, first.size);
  const StreamRef dead{0, doomed->handle()};
  doomed.reset();
  EXPECT_TRUE(allocator.deallocate(pointer_of(allocator.allocate(kKiB, nullptr)), dead));
  EXPECT_TRUE(allocator.deallocate(pointer_of(first), dead));
  allocator.release_cached();
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
}

TEST_P(FrameworkBlocks, AreKeptForAGraphThatTheFrameworkKnowsNothingOf) {
  const Stream captured(device());
  const Stream other(device());
  FrameworkAllocator allocator{Pool(device())};
  const BlockInfo older = allocator.allocate(6 * kMiB, other.native());
  Graph graph(captured);
  const BlockInfo scratch = filled(allocator, captured, 1, 6 * kMiB);
  queue_fill(captured, pointer_of(older), 1, older.size);
  allocator.deallocate(pointer_of(older), {0, captured.native()});
  allocator.deallocate(pointer_of(scratch), {0, captured.native()});
  const BlockInfo again = allocator.allocate(6 * kMiB, captured.native());
  EXPECT_EQ(again.address, scratch.address);
  ASSERT_TRUE(graph.end());
  allocator.deallocate(pointer_of(again));

  allocator.release_cached();
  const BlockInfo first = filled(allocator, captured, 2, 6 * kMiB);
  const BlockInfo second = filled(allocator, other, 3, 6 * kMiB);
  other.synchronize();
  graph.launch(captured);
  EXPECT_TRUE(holds(captured, first, 2));
  EXPECT_TRUE(holds(captured, second, 3));
}

TEST_P(FrameworkBlocks, RunOutAtTheFractionAndRecover) {
  const Stream stream(device());
  FrameworkAllocator allocator{Pool(device())};
  allocator.set_fraction(64.0 * kMiB / static_cast<double>(device().mem_info().total));
  const BlockInfo kept = filled(allocator, stream, 1, 40 * kMiB);
  for (const std::size_t bytes : {40 * kMiB, SIZE_MAX - 3}) {
    EXPECT_TRUE(throws<OutOfMemory>([&] { return allocator.allocate(bytes, stream.native()); }));
  }
  EXPECT_TRUE(throws<std::invalid_argument>([&] { allocator.set_fraction(1.5); }, {"1.5"}));
  allocator.set_fraction(1);
  EXPECT_TRUE(holds(stream, filled(allocator, stream, 2, 40 * kMiB), 2));
  EXPECT_TRUE(holds(stream, kept, 1));
}

TEST_P(FrameworkBlocks, WaitForTheWorkOfANotedStreamThatIsCapturedMeanwhile) {
  for (const bool side_lasts : {true, false}) {
    const Stream main(device());
    const Stream side(device());
    FrameworkAllocator allocator{Pool(device())};
    const BlockInfo first = allocator.allocate(6 * kMiB, main.native());
    Stall stall(side);
    queue_fill(side, pointer_of(first), 1, first.size);
    Graph graph(side, CaptureMode::relaxed);
    ASSERT_TRUE(allocator.record_stream(pointer_of(first), {0, side.native(), side_lasts}));
    allocator.deallocate(pointer_of(first));
    ASSERT_TRUE(graph.end());
    const BlockInfo second = filled(allocator, main, 2, first.size);
    main.synchronize();
    stall.release();
    side.synchronize();
    EXPECT_TRUE(holds(main, second, 2));
    allocator.deallocate(pointer_of(second));
    allocator.release_cached();
    EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);  // The graph holds nothing.
  }
}

TEST_P(FrameworkBlocks, WaitForWorkQueuedAfterTheRuinedCaptureInWhichAStreamWasNoted) {
  const Stream main(device());
  const Stream side(device());
  FrameworkAllocator allocator{Pool(device())};
  const BlockInfo first = allocator.allocate(6 * kMiB, main.native());
  const BlockInfo fenced = allocator.allocate(4 * kKiB, main.native());
  Graph graph(side, CaptureMode::relaxed);
  graph.ruin();
  ASSERT_TRUE(allocator.record_stream(pointer_of(first), lasting(side)));
  ASSERT_FALSE(graph.end());
  allocator.record_stream(pointer_of(fenced), lasting(side));
  allocator.deallocate(pointer_of(fenced));
  side.synchronize();
  allocator.pool().trim();

  Stall stall(side);
  queue_fill(side, pointer_of(first), 1, first.size);
  allocator.deallocate(pointer_of(first));
  const BlockInfo second = filled(allocator, main, 2, first.size);
  main.synchronize();
  stall.release();
  side.synchronize();
  EXPECT_TRUE(holds(main, second, 2));
}

MEMLANE_TEST_ON(FrameworkBlocks, gpu_only());

using FrameworkPeers = FakeDriverTest;

TEST_F(FrameworkPeers, ReachPagesFromBeforeAndAfterTheyWereLetIn) {
  const Stream own(Device::cuda(1));
  const Stream peer(Device::cuda(0));
  FrameworkAllocator allocator{Pool(Device::cuda(1))};
  const BlockInfo before = allocator.allocate(6 * kMiB, own.native());
  ASSERT_TRUE(Device::cuda(0).enable_peer_access(Device::cuda(1)));
  EXPECT_FALSE(Device::cuda(0).enable_peer_access(Device::cpu()));
  const BlockInfo after = allocator.allocate(6 * kMiB, own.native());
  for (const BlockInfo& block : {before, after}) {
    queue_fill(peer, pointer_of(block), 7, block.size);
    peer.synchronize();
    EXPECT_TRUE(holds(own, block, 7));
  }
}

TEST_F(FrameworkPeers, AreWaitedForOnlyWhenShortIfTheirNotedStreamWasBeingCaptured) {
  const Stream own(Device::cuda(0));
  const Stream peer(Device::cuda(1));
  ASSERT_TRUE(Device::cuda(1).enable_peer_access(Device::cuda(0)));
  FrameworkAllocator allocator{Pool(Device::cuda(0), {.limit = 16 * kMiB})};
  const BlockInfo first = allocator.allocate(12 * kMiB, own.native());
  Stall stall(peer);
  queue_fill(peer, pointer_of(first), 1, first.size);
  Graph graph(peer, CaptureMode::relaxed);
  allocator.record_stream(pointer_of(first), lasting(peer));
  allocator.deallocate(pointer_of(first));
  ASSERT_TRUE(graph.end());
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  const BlockInfo second = filled(allocator, own, 2, first.size);
  peer.synchronize();
  EXPECT_TRUE(holds(own, second, 2));
}

const Program kForksWithPinnedMemory("forks_with_pinned_memory", [] {
  detail::framework::PinnedAllocator allocator;
  auto* block = static_cast<std::uint8_t*>(allocator.allocate(kMiB, 0));
  block[kMiB - 1] = 7;
  const Outcome child = run_forked([&] {
    EXPECT_EQ(block[kMiB - 1], 7);
    allocator.deallocate(block);
  });
  const Stream stream = Device::cuda(0).default_stream();
  block[0] = 1;
  queue_fill(stream, block, 9, kMiB);
  return is_clean(child) && holds(stream, block, 9, kMiB) ? 0 : 1;
});

class FrameworkPinned : public BackendTest {};

TEST_P(FrameworkPinned, IsReusedAtOnceUnlessAStreamWasNoted) {
  for (const std::size_t bytes : {4 * kKiB, 3 * kMiB}) {
    const Pool pool(device(), {.kind = MemoryKind::pinned});
    const Stream stream(device());
    detail::framework::PinnedAllocator allocator([&](int) { return Pool(pool); });
    auto* first = static_cast<std::uint8_t*>(allocator.allocate(bytes, 0));
    Stall unrelated(device().default_stream());
    allocator.deallocate(first);
    ASSERT_EQ(allocator.allocate(bytes, 0), first);
    unrelated.release();

    EXPECT_FALSE(allocator.record_stream(first + bytes, lasting(stream)));
    EXPECT_TRUE(allocator.record_stream(first + bytes - 1, lasting(stream)));
    Stall stall(stream);
    queue_fill(stream, first, 1, bytes);
    allocator.deallocate(first);
    auto* second = static_cast<std::uint8_t*>(allocator.allocate(bytes, 0));
    std::fill_n(second, bytes, 2);
    stall.release();
    EXPECT_TRUE(holds(stream, second, 2, bytes));
    EXPECT_EQ(allocator.stats().live.bytes.current, bytes);
    allocator.deallocate(second);
    allocator.release_cached();
    EXPECT_EQ(allocator.stats().reserved_bytes.current, 0U);
  }
}

TEST_P(FrameworkPinned, IsKeptForAGraphThatHasCapturedACopyOfIt) {
  for (const std::size_t bytes : {4 * kKiB, 3 * kMiB}) {
    const Pool pool(device(), {.kind = MemoryKind::pinned});
    const Stream stream(device());
    detail::framework::PinnedAllocator allocator([&](int) { return Pool(pool); });
    void* first = allocator.allocate(bytes, 0);
    Graph graph(stream, CaptureMode::thread_local_only);
    queue_fill(stream, first, 1, bytes);
    ASSERT_TRUE(allocator.record_stream(first, lasting(stream)));
    std::thread([&] { allocator.deallocate(first); }).join();
    ASSERT_TRUE(graph.end());
    allocator.release_cached();
    ASSERT_NE(allocator.stats().reserved_bytes.current, 0U);

    auto* second = static_cast<std::uint8_t*>(allocator.allocate(bytes, 0));
    std::fill_n(second, bytes, 2);
    graph.launch(stream);
    EXPECT_TRUE(holds(stream, second, 2, bytes));
    allocator.deallocate(second);
    graph.destroy();
    allocator.release_cached();
    EXPECT_EQ(allocator.stats().reserved_bytes.current, 0U);
  }
}

TEST_P(FrameworkPinned, IsAlignedForDirectIo) {
  const Pool pool(device(), {.kind = MemoryKind::pinned});
  detail::framework::PinnedAllocator allocator([&](int) { return Pool(pool); });
  allocator.deallocate(allocator.allocate(32 * kMiB, 0));
  for (const std::size_t bytes : {kKiB / 10, kKiB / 5, 5 * kKiB, 2 * kMiB + 200, 16 * kMiB}) {
    const auto address = reinterpret_cast<std::uintptr_t>(allocator.allocate(bytes, 0));
    EXPECT_EQ(address % (bytes < 4 * kKiB ? 512 : 4 * kKiB), 0U) << bytes;
  }
}

TEST_P(FrameworkPinned, CanBeReadInAForkedChild) {
  EXPECT_TRUE(is_clean(kForksWithPinnedMemory.run()));
}

TEST_P(FrameworkPinned, DoesNotHoardWhenRequestsKeepGrowing) {
  const Pool pool(device(), {.kind = MemoryKind::pinned});
  detail::framework::PinnedAllocator allocator([&](int) { return Pool(pool); });
  const Stream busy(device());
  const Stall stall(busy);
  for (std::size_t bytes = 48 * kMiB; bytes <= 100 * kMiB; bytes += 2 * kMiB) {
    allocator.deallocate(allocator.allocate(bytes, 0));
  }
  EXPECT_TRUE(stall.is_holding());
  EXPECT_LT(pool.stats().peak_reserved_bytes, 600 * kMiB);  // A chunk for each would take 1998.
}

MEMLANE_TEST_ON(FrameworkPinned, gpu_only());

}  // namespace
}  // namespace memlane::testing
