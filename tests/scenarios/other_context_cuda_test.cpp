// Under a green or a created context, the null stream is not the primary context's.
#include <thread>
#include <utility>
#include <vector>

#include <memlane/memlane.hpp>

#include "fake_driver/control.hpp"
#include "integrations/fixture.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/throws.hpp"
#include "scenarios/created_context.hpp"

namespace memlane::testing {
namespace {

/// Has a stream of the current context wait for one of the primary context.
void follow(CUstream stream, const Stream& first) {
  CUevent event = nullptr;
  {
    const detail::cuda::CurrentScope primary(context_of(first.device()));
    raw_driver().cuEventCreate(&event, 0);
    raw_driver().cuEventRecord(event, first.native());
  }
  raw_driver().cuStreamWaitEvent(stream, event, 0);
  raw_driver().cuEventDestroy(event);
}

class GreenContext : public FakeDriverTest {
 protected:
  static Device gpu() { return Device::cuda(0); }
  /// It is current while the result lives.
  static detail::cuda::CurrentScope enter() { return {context_of(gpu()), fake::green_context(0)}; }
  /// Under the green context: fills the block with ones on the null stream, once `gate` has run.
  static void fill_after(const Stream& gate, const void* block, std::size_t bytes) {
    follow(nullptr, gate);
    raw_driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(block), 1, bytes, nullptr);
  }
};

TEST_F(GreenContext, ItsStreamsServeAsAnyOthers) {
  const auto green = enter();
  CUstream handle = nullptr;
  ASSERT_EQ(raw_driver().cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  {
    const DeviceMemory buffer(kMiB, gpu(), {.stream = handle, .pool = Pool(gpu())});
    buffer.fill(std::byte{7});
    EXPECT_TRUE(holds(handle, buffer.data(), 7, kMiB));
  }
  raw_driver().cuStreamDestroy(handle);
}

TEST_F(GreenContext, ItsNullStreamIsNotTakenForThePrimaryOnes) {
  const Pool pool(gpu());
  const Stream null(NativeStream{});
  const auto green = enter();
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return pool.allocate(kMiB, null); }, {"null"}));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return Stream::borrow(gpu(), nullptr); }));
  pool.deallocate(pool.allocate(kMiB, gpu().default_stream()));
}

TEST_F(GreenContext, AFrameworkAllocatesThoughTheDriverRefusesItsPerThreadStream) {
  FrameworkAllocator allocator{Pool(gpu())};
  const auto green = enter();
  fake::fail_call("cuStreamIsCapturing", 1, CUDA_ERROR_INVALID_HANDLE, 100);
  const BlockInfo block = allocator.allocate(kMiB, CU_STREAM_PER_THREAD);
  allocator.deallocate(pointer_of(block), {0, CU_STREAM_PER_THREAD, true});
  EXPECT_TRUE(fake::stop_failing());
  EXPECT_EQ(allocator.stats().all.blocks.current, 0U);
}

TEST_F(GreenContext, AFrameworksBlockWaitsForItsNullStreamIfItIsCurrentAtTheRecordOrTheFree) {
  const Stream own(gpu());
  const Stream gate(gpu());
  for (const bool at_the_record : {true, false}) {
    FrameworkAllocator allocator{Pool(gpu())};
    const BlockInfo first = allocator.allocate(6 * kMiB, own.native());
    const auto record = [&] { allocator.record_stream(pointer_of(first), {0, nullptr, true}); };
    const auto free = [&] { allocator.deallocate(pointer_of(first)); };
    Stall stall(gate);
    if (!at_the_record) record();
    {
      const auto green = enter();
      fill_after(gate, pointer_of(first), first.size);
      at_the_record ? record() : free();
    }
    if (at_the_record) free();
    gpu().default_stream().synchronize();
    const BlockInfo second = filled(allocator, own, 2, 6 * kMiB);
    own.synchronize();
    stall.release();
    fake::finish_work();
    EXPECT_TRUE(holds(own, second, 2));
  }
}

TEST_P(CreatedContext, ItsWorkEndsBeforeAFrameworksMemoryGoesBack) {
  FrameworkAllocator allocator{Pool(gpu())};
  free_while_busy(allocator);
  allocator.release_cached();
  EXPECT_TRUE(is_idle());
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
}

TEST_P(CreatedContext, AThreadOutsideItWaitsForItTooAndForItsSuccessor) {
  FrameworkAllocator allocator{Pool(gpu())};
  for (int life = 0; life != 2; ++life) {
    free_while_busy(allocator);
    std::thread([&] { allocator.release_cached(); }).join();
    EXPECT_TRUE(is_idle());
    EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
    destroy();
    create();
  }
}

TEST_P(CreatedContext, ItStaysInUseWhileAFreedBlockHasWorkThere) {
  FrameworkAllocator allocator{Pool(gpu())};
  free_while_busy(allocator);
  std::thread([&] { EXPECT_TRUE(gpu_of(gpu()).has_other_contexts()); }).join();
}

TEST_P(CreatedContext, ItIsForgottenOnceItIsDestroyed) {
  FrameworkAllocator allocator{Pool(gpu())};
  free_while_busy(allocator);
  destroy();
  allocator.release_cached();
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
  EXPECT_FALSE(gpu_of(gpu()).has_other_contexts());
}

TEST_P(CreatedContext, ItIsLeftAloneOnceItsBlocksAreFreedAndTheCacheIsEmptied) {
  FrameworkAllocator allocator{Pool(gpu())};
  void* block = pointer_of(allocator.allocate(kKiB, stream().handle));
  allocator.release_cached();
  EXPECT_TRUE(gpu_of(gpu()).has_other_contexts());
  allocator.deallocate(block);
  allocator.release_cached();
  EXPECT_FALSE(gpu_of(gpu()).has_other_contexts());
}

TEST_P(CreatedContext, ItCanThenBeDestroyedWhileAnotherThreadWaitsForTheDevice) {
  FrameworkAllocator allocator{Pool(gpu())};
  const std::jthread waiter([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      EXPECT_NO_THROW(detail::framework::wait_for_device(allocator.pool()));
      std::this_thread::yield();
    }
  });
  for (int life = 0; life != (on_fake_driver() ? 200 : 3); ++life) {
    allocator.deallocate(pointer_of(allocator.allocate(6 * kMiB, stream().handle)));
    allocator.release_cached();
    destroy();
    create();
  }
}

TEST_P(CreatedContext, AFreeSucceedsThoughTheDriverRefusesItsQuestions) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake can fail at that very call";
  FrameworkAllocator allocator{Pool(gpu())};
  for (const char* call : {"cuCtxGetCurrent", "cuCtxGetDevice", "cuMemHostAlloc"}) {
    void* block = nullptr;
    std::thread([&] { block = pointer_of(allocator.allocate(6 * kMiB, nullptr)); }).join();
    fake::fail_call(call, 1, CUDA_ERROR_NOT_PERMITTED, 2);
    EXPECT_FALSE(allocator.deallocate(&block));
    allocator.deallocate(block);
    EXPECT_TRUE(fake::stop_failing()) << call;
    EXPECT_EQ(allocator.stats().all.blocks.current, 0U) << call;
  }
}

TEST_P(CreatedContext, AFreeWaitsForItIfThereIsNoMemoryToNoteIt) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake can fail at that very call";
  FrameworkAllocator allocator{Pool(gpu())};
  void* block = nullptr;
  std::thread([&] { block = pointer_of(allocator.allocate(kMiB, nullptr)); }).join();
  fill_late(block, kMiB);
  fake::fail_call("cuMemHostAlloc", 1);
  allocator.deallocate(block);
  EXPECT_TRUE(fake::stop_failing());
  EXPECT_TRUE(is_idle());
  EXPECT_EQ(allocator.stats().all.blocks.current, 0U);
}

TEST_P(CreatedContext, AFreeUnderItDoesNotWaitForAnotherThreadsWait) {
  if (!on_fake_driver()) GTEST_SKIP() << "a real driver may hold up any call during that wait";
  const Stream gate(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  void* block = pointer_of(allocator.allocate(kKiB, stream().handle));
  Stall stall(gate);
  follow(stream().handle, gate);
  const std::size_t before = fake::calls("cuMemFree");
  const std::jthread waiter([&] { detail::framework::wait_for_device(allocator.pool()); });
  EXPECT_TRUE(eventually([&] { return fake::calls("cuMemFree") != before; }));
  allocator.deallocate(block);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
}

TEST_P(CreatedContext, ALargeBlockThatWasReadyIsWaitedForToo) {
  FrameworkAllocator allocator{Pool(gpu())};
  {
    const auto primary = enter_primary();
    allocator.deallocate(pointer_of(allocator.allocate(6 * kMiB, stream().handle)));
  }
  free_while_busy(allocator);
  std::thread([&] { allocator.release_cached(); }).join();
  EXPECT_TRUE(is_idle());
}

TEST_P(CreatedContext, SmallBlocksThatWereReadyStayFromOtherStreamsUntilItsWorkEnds) {
  constexpr std::size_t kBytes = 256 * kKiB;
  const Stream other(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  std::vector<BlockInfo> earlier;
  {
    const auto primary = enter_primary();
    while (earlier.size() != 64) earlier.push_back(allocator.allocate(kBytes, stream().handle));
  }
  BlockInfo& reused = earlier.at(32);
  allocator.deallocate(pointer_of(reused));
  reused = allocator.allocate(kBytes, stream().handle);
  fill_late(pointer_of(reused), kBytes);
  for (const BlockInfo& block : earlier) allocator.deallocate(pointer_of(block));

  pass_barrier_outside(allocator);
  std::vector<BlockInfo> later;
  {
    const auto primary = enter_primary();
    while (later.size() != 64) later.push_back(filled(allocator, other, 2, kBytes));
    other.synchronize();
  }
  finish_work();
  for (const BlockInfo& block : later) EXPECT_TRUE(holds(other, block, 2));
}

TEST_P(CreatedContext, NoWorkOfMemlanesIsQueuedOnItsStreams) {
  EXPECT_FALSE(detail::framework::can_borrow(gpu(), stream().handle));
  const auto primary = enter_primary();
  EXPECT_EQ(detail::framework::can_borrow(gpu(), stream().handle), stream().handle == nullptr);
}

TEST_P(CreatedContext, ABlockThatWasAllocatedOutsideItStaysFromOtherStreamsToo) {
  const Stream other(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  const auto allocate_outside = [&] {
    const auto primary = enter_primary();
    return allocator.allocate(6 * kMiB, stream().handle);
  };
  allocator.deallocate(pointer_of(allocate_outside()));  // So that one is ready.
  pass_barrier(allocator.pool());
  const BlockInfo block = allocate_outside();
  fill_late(pointer_of(block), block.size);
  if (stream().handle == nullptr) {
    allocator.deallocate(pointer_of(block));
  } else {
    const auto primary = enter_primary();  // Only the stream tells of its context.
    allocator.deallocate(pointer_of(block));
  }

  pass_barrier_outside(allocator);
  const BlockInfo later = filled(allocator, other, 2, block.size);
  other.synchronize();
  finish_work();
  EXPECT_TRUE(holds(other, later, 2));
}

TEST_P(CreatedContext, APinnedBlockFreedUnderItsStreamWaitsForThatAndComesBack) {
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  PinnedBlock first = allocate_pinned(pool, kMiB);
  fill_late(first.pointer, kMiB);
  deallocate_pinned(pool, std::move(first), stream(), stream());
  PinnedBlock second = allocate_pinned(pool, kMiB);
  EXPECT_TRUE(survives(second.pointer, kMiB, finish_work));
  deallocate_pinned(pool, std::move(second), stream(), stream());
  release_cached(pool);
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  EXPECT_FALSE(gpu_of(gpu()).has_other_contexts());
}

TEST_P(CreatedContext, ItsWorkEndsBeforePinnedMemoryGoesBackThoughNoStreamWasNoted) {
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  PinnedBlock block = allocate_pinned(pool, kMiB);
  detail::framework::wait_for_device(pool);
  fill_late(block.pointer, kMiB);
  std::thread([&] {
    deallocate_pinned(pool, std::move(block), {}, {});
    pool.trim();
  }).join();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  EXPECT_TRUE(is_idle());
}

TEST_P(CreatedContext, APinnedBlockFollowsTheDefaultStreamOfTheContextThatNotedIt) {
  if (GetParam()) use_the_per_thread_stream();
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  detail::framework::PinnedAllocator allocator([&](int) { return Pool(pool); });
  void* first = allocator.allocate(kMiB, 0);
  if (GetParam()) {
    fill_late(first, kMiB);
    allocator.record_stream(first, {0, stream().handle, false});
    const auto primary = enter_primary();
    allocator.deallocate(first);
  } else {
    {
      const auto primary = enter_primary();
      fill_late(first, kMiB, nullptr);
      allocator.record_stream(first, {0, nullptr, true});
    }
    allocator.deallocate(first);
    raw_driver().cuCtxSynchronize();
  }
  void* second = allocator.allocate(kMiB, 0);
  EXPECT_TRUE(survives(second, kMiB, finish_work));
  allocator.deallocate(second);
}

TEST_P(CreatedContext, ABlockWaitsForARecordedStreamAndNoLonger) {
  const Stream own(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  const BlockInfo first = allocator.allocate(6 * kMiB, own.native());
  EXPECT_TRUE(allocator.record_stream(pointer_of(first), stream()));
  fill_late(pointer_of(first), first.size);
  allocator.deallocate(pointer_of(first));
  const BlockInfo second = allocator.allocate(first.size, own.native());
  EXPECT_FALSE(overlap(first, second));
  finish_work();
  EXPECT_TRUE(overlap(first, allocator.allocate(first.size, own.native())));
}

TEST_P(CreatedContext, APinnedBlockWaitsForItsCopyAndComesBack) {
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  detail::framework::PinnedAllocator allocator([&](int) { return Pool(pool); });
  void* first = allocator.allocate(kMiB, 0);
  fill_late(first, kMiB);
  EXPECT_TRUE(allocator.record_stream(first, stream()));
  allocator.deallocate(first);
  void* second = allocator.allocate(kMiB, 0);
  EXPECT_TRUE(survives(second, kMiB, finish_work));
  allocator.deallocate(second);
  allocator.release_cached();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

INSTANTIATE_TEST_SUITE_P(, CreatedContext, ::testing::Bool());

}  // namespace
}  // namespace memlane::testing
