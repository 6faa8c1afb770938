// Blocks on PyTorch's terms, outside private pools.
#include <latch>
#include <thread>

#include <memlane/error.hpp>

#include "framework/fixture.hpp"
#include "kit/process.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class FrameworkBlocks : public BackendTest {};

TEST_P(FrameworkBlocks, AreRoundedAlignedAndCounted) {
  const Pool pool(device());
  const Stream stream = device().default_stream();
  GpuAllocator allocator(pool);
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
      GpuAllocator allocator{Pool(device())};
      const BlockInfo first = allocator.allocate(bytes, lasting(main));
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

TEST_P(FrameworkBlocks, FreedUnderAnotherStreamServeOnlyTheirOwnUntilThatOneIsDone) {
  const Stream own(device());
  const Stream current(device());
  const Stream third(device());
  GpuAllocator allocator{Pool(device())};
  const BlockInfo first = allocator.allocate(6 * kMiB, lasting(own));
  Stall stall(current);
  queue_fill(current, pointer_of(first), 1, first.size);
  allocator.deallocate(pointer_of(first), lasting(current));
  EXPECT_EQ(allocator.allocate(6 * kMiB, lasting(own)).address, first.address);
  allocator.deallocate(pointer_of(first), lasting(own));
  allocator.pool().trim();
  const BlockInfo second = filled(allocator, third, 2, 6 * kMiB);
  third.synchronize();
  stall.release();
  current.synchronize();
  EXPECT_TRUE(holds(third, second, 2));
  static_cast<void>(allocator.allocate(6 * kMiB, lasting(third)));
  EXPECT_EQ(allocator.pool().stats().live_bytes, 12 * kMiB);
}

TEST_P(FrameworkBlocks, ThatAreCachedGoBackBeforeAnotherUserRunsOut) {
  const Stream own(device());
  const Stream current(device());
  GpuAllocator allocator(Pool(device(), {.limit = 64 * kMiB}));
  const BlockInfo lingering = allocator.allocate(24 * kMiB, lasting(own));
  allocator.begin_route({0, 1}, [](NativeStream /*stream*/) { return true; });
  allocator.deallocate(pointer_of(allocator.allocate(24 * kMiB, lasting(own))));
  allocator.end_route({0, 1});
  allocator.release_pool({0, 1});
  Stall stall(current);
  allocator.deallocate(pointer_of(lingering), lasting(current));
  stall.release();
  EXPECT_NE(allocator.pool().allocate(60 * kMiB, current), nullptr);
}

TEST_P(FrameworkBlocks, MakeAStreamWaitForAnotherOnlyIfTheUserAsks) {
  for (const std::optional<bool> asked : {std::optional<bool>(), std::optional(true)}) {
    const Stream first(device());
    const Stream second(device());
    GpuAllocator allocator(Pool(device(), {.stream_waits = asked}));
    allocator.deallocate(pointer_of(allocator.allocate(2 * kMiB, lasting(second))));
    const Stall stall(first);
    allocator.deallocate(pointer_of(allocator.allocate(32 * kMiB, lasting(first))));
    static_cast<void>(allocator.allocate(32 * kMiB, lasting(second)));
    EXPECT_EQ(allocator.pool().stats().stream_waits, asked ? 1U : 0U);
  }
}

TEST_P(FrameworkBlocks, OutliveAStreamThatDoesNotLast) {
  GpuAllocator allocator{Pool(device())};
  auto doomed = std::make_optional<ForeignStream>(device());
  Stall stall(doomed->handle());
  const BlockInfo first = allocator.allocate(6 * kMiB, {0, doomed->handle()});
  queue_fill(doomed->handle(), pointer_of(first), 1, first.size);
  const StreamRef dead{0, doomed->handle()};
  doomed.reset();
  EXPECT_TRUE(allocator.deallocate(pointer_of(allocator.allocate(kKiB, {})), dead));
  EXPECT_TRUE(allocator.deallocate(pointer_of(first)));

  // The driver gives it the same handle.
  const ForeignStream next(device());
  const BlockInfo second = allocator.allocate(6 * kMiB, {0, next.handle()});
  EXPECT_FALSE(overlap(first, second));
  stall.release();
  allocator.deallocate(pointer_of(second));
  allocator.release_cached();
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
}

TEST_P(FrameworkBlocks, RunOutAtTheFractionAndRecover) {
  const Stream stream(device());
  GpuAllocator allocator{Pool(device())};
  allocator.set_fraction(64.0 * kMiB / static_cast<double>(device().mem_info().total));
  const BlockInfo kept = filled(allocator, stream, 1, 40 * kMiB);
  for (const std::size_t bytes : {40 * kMiB, SIZE_MAX - 3}) {
    EXPECT_TRUE(throws<OutOfMemory>([&] { return allocator.allocate(bytes, lasting(stream)); }));
  }
  EXPECT_EQ(allocator.stats().failures, 2U);
  EXPECT_TRUE(throws<std::invalid_argument>([&] { allocator.set_fraction(1.5); }, {"1.5"}));
  allocator.set_fraction(1);
  EXPECT_TRUE(holds(stream, filled(allocator, stream, 2, 40 * kMiB), 2));
  EXPECT_TRUE(holds(stream, kept, 1));
}

TEST_P(FrameworkBlocks, AFractionDoesNotRaiseThePoolsLimit) {
  GpuAllocator allocator(Pool(device(), {.limit = 64 * kMiB}));
  for (const double fraction : {0.9, 1.0}) {
    allocator.set_fraction(fraction);
    EXPECT_EQ(allocator.pool().limit(), 64 * kMiB);
  }
}

TEST_P(FrameworkBlocks, BypassThePoolWhileCachingIsOff) {
  const Stream stream(device());
  GpuAllocator allocator{Pool(device())};
  allocator.set_caching(false);
  const BlockInfo block = filled(allocator, stream, 1, kMiB);
  allocator.set_caching(true);
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
  EXPECT_TRUE(holds(stream, block, 1));
  EXPECT_TRUE(allocator.deallocate(pointer_of(block)));
}

TEST_P(FrameworkBlocks, KeepTheirBytesAmongThreadsRoutesAndReleases) {
  const std::vector<Stream> streams{Stream(device()), Stream(device()), Stream(device())};
  GpuAllocator allocator{Pool(device())};
  QueuedChecks checks(device());
  std::vector<std::jthread> threads;
  for (std::uint8_t value = 0; value != 3; ++value) {
    threads.emplace_back([&, value] {
      const Stream& stream = streams[value];
      for (std::size_t round = 0; round != 30; ++round) {
        const bool is_routed = round % 3 == value;
        const auto is_mine = [&](NativeStream asking) { return asking == stream.native(); };
        if (is_routed) allocator.begin_route({0, 1}, is_mine);
        const BlockInfo block = filled(allocator, stream, value, (round % 5 + 1) * 400 * kKiB);
        if (is_routed) {
          allocator.end_route({0, 1});
          allocator.release_pool({0, 1});
        }
        checks.queue(stream, pointer_of(block), value, block.requested);
        allocator.deallocate(pointer_of(block));
        if (round % 7 == 0) allocator.release_cached();
      }
    });
  }
  threads.clear();
  allocator.release_cached();
  EXPECT_EQ(checks.failures(), 0U);
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
}

MEMLANE_TEST_ON(FrameworkBlocks, gpu_only());

using FrameworkPeers = FakeDriverTest;

TEST_F(FrameworkPeers, ReachPagesFromBeforeAndAfterTheyWereLetIn) {
  const Stream own(Device::cuda(1));
  const Stream peer(Device::cuda(0));
  GpuAllocator allocator{Pool(Device::cuda(1))};
  const BlockInfo before = allocator.allocate(6 * kMiB, lasting(own));
  ASSERT_TRUE(Device::cuda(0).enable_peer_access(Device::cuda(1)));
  EXPECT_FALSE(Device::cuda(0).enable_peer_access(Device::cpu()));
  const BlockInfo after = allocator.allocate(6 * kMiB, lasting(own));
  for (const BlockInfo& block : {before, after}) {
    queue_fill(peer, pointer_of(block), 7, block.size);
    peer.synchronize();
    EXPECT_TRUE(holds(own, block, 7));
  }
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

const Program kOpensAGpuFromManyThreads("opens_a_gpu_from_many_threads", [] {
  constexpr int kThreads = 8;
  std::latch start(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      start.arrive_and_wait();
      static_cast<void>(GpuAllocator::of(0));
    });
  }
  threads.clear();
  GpuAllocator& allocator = GpuAllocator::of(0);
  allocator.pool().set_limit(8 * kMiB);
  const bool ran_out = throws<OutOfMemory>([&] { return allocator.allocate(16 * kMiB, {}); });
  return ran_out && allocator.stats().retries == 1 ? 0 : 1;
});

using FrameworkOpening = FakeDriverTest;

TEST_F(FrameworkOpening, ByRacingThreadsLeavesThePoolAbleToReclaim) {
  for (int run = 0; run != 5; ++run) EXPECT_TRUE(is_clean(kOpensAGpuFromManyThreads.run()));
}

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
