// Under a green context, the null stream is not the primary context's. A created context, such as
// PyCUDA's, shares nothing with that one but memory.
#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include <memlane/memlane.hpp>

#include "fake_driver/control.hpp"
#include "integrations/fixture.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class GreenContext : public FakeDriverTest {
 protected:
  static Device gpu() { return Device::cuda(0); }
  /// It is current while the result lives.
  static detail::cuda::CurrentScope enter() { return {context_of(gpu()), fake::green_context(0)}; }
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

TEST_F(GreenContext, AFrameworksBlockWaitsForItsNullStreamIfThatWasRecorded) {
  const Stream own(gpu());
  const Stream gate(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  const BlockInfo first = allocator.allocate(6 * kMiB, own.native());
  Stall stall(gate);
  {
    const auto green = enter();
    CUevent opened = nullptr;
    raw_driver().cuEventCreate(&opened, 0);
    raw_driver().cuEventRecord(opened, gate.native());
    raw_driver().cuStreamWaitEvent(nullptr, opened, 0);
    raw_driver().cuEventDestroy(opened);
    raw_driver().cuMemsetD8Async(first.address, 1, first.size, nullptr);
    EXPECT_TRUE(allocator.record_stream(pointer_of(first), {0, nullptr, true}));
  }
  allocator.deallocate(pointer_of(first));
  const BlockInfo second = filled(allocator, own, 2, 6 * kMiB);
  own.synchronize();
  stall.release();
  fake::finish_work();
  EXPECT_TRUE(holds(own, second, 2));
}

/// The parameter says whether the stream is the null one.
class CreatedContext : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU";
    create();
  }
  void TearDown() override {
    if (context_ != nullptr) destroy();
  }

  void create() {
    ASSERT_EQ(raw_driver().cuCtxCreate(&context_, 0, 0), CUDA_SUCCESS);
    if (!GetParam()) raw_driver().cuStreamCreate(&handle_, CU_STREAM_NON_BLOCKING);
  }
  void destroy() {
    if (!GetParam()) raw_driver().cuStreamDestroy(handle_);
    handle_ = nullptr;
    EXPECT_EQ(raw_driver().cuCtxDestroy(std::exchange(context_, nullptr)), CUDA_SUCCESS);
  }

  /// The null stream cannot be captured, so the per-thread one takes its place.
  void allow_capture() {
    if (GetParam()) handle_ = CU_STREAM_PER_THREAD;
  }

  static Device gpu() { return Device::cuda(0); }
  [[nodiscard]] StreamRef stream() const { return {0, handle_, true}; }
  /// On the fake, the fill stays queued until the host waits for it.
  void fill_late(const void* block, std::size_t bytes) const {
    const auto dawdle = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(300)); };
    if (on_fake_driver()) {
      fake::set_lag(std::chrono::hours(1));
    } else {
      raw_driver().cuLaunchHostFunc(handle_, dawdle, nullptr);
    }
    raw_driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(block), 1, bytes, handle_);
  }
  void free_while_busy(FrameworkAllocator& allocator) const {
    const BlockInfo block = allocator.allocate(6 * kMiB, handle_);
    fill_late(pointer_of(block), block.size);
    allocator.deallocate(pointer_of(block));
  }
  [[nodiscard]] bool is_idle() const { return raw_driver().cuStreamQuery(handle_) == CUDA_SUCCESS; }
  static void finish_work() {
    raw_driver().cuCtxSynchronize();
    const detail::cuda::CurrentScope primary(context_of(gpu()));
    raw_driver().cuCtxSynchronize();
  }

 private:
  CUcontext context_ = nullptr;
  CUstream handle_ = nullptr;
};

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

TEST_P(CreatedContext, TheProgramsWaitForThePrimaryOneEndsNoneOfItsWork) {
  FrameworkAllocator allocator{Pool(gpu())};
  free_while_busy(allocator);
  std::thread([&] { EXPECT_FALSE(allocator.begin_wait()); }).join();
}

TEST_P(CreatedContext, ItIsForgottenOnceItIsDestroyed) {
  FrameworkAllocator allocator{Pool(gpu())};
  free_while_busy(allocator);
  destroy();
  allocator.release_cached();
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
  EXPECT_TRUE(allocator.begin_wait());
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

TEST_P(CreatedContext, ALargeBlockThatWasReadyIsWaitedForToo) {
  FrameworkAllocator allocator{Pool(gpu())};
  {
    const detail::cuda::CurrentScope primary(context_of(gpu()));
    allocator.deallocate(pointer_of(allocator.allocate(6 * kMiB, stream().handle)));
  }
  free_while_busy(allocator);
  std::thread([&] { allocator.release_cached(); }).join();
  EXPECT_TRUE(is_idle());
}

TEST_P(CreatedContext, SmallBlocksThatWereReadyStayFromOtherStreamsPastThePrimaryOnesWait) {
  constexpr std::size_t kBytes = 256 * kKiB;
  const Stream other(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  std::vector<BlockInfo> earlier;
  {
    const detail::cuda::CurrentScope primary(context_of(gpu()));
    while (earlier.size() != 64) earlier.push_back(allocator.allocate(kBytes, stream().handle));
  }
  BlockInfo& reused = earlier.at(32);
  allocator.deallocate(pointer_of(reused));
  reused = allocator.allocate(kBytes, stream().handle);
  fill_late(pointer_of(reused), kBytes);
  for (const BlockInfo& block : earlier) allocator.deallocate(pointer_of(block));

  std::vector<BlockInfo> later;
  {
    const detail::cuda::CurrentScope primary(context_of(gpu()));
    const auto end_wait = allocator.begin_wait();
    raw_driver().cuCtxSynchronize();
    if (end_wait) end_wait();
    while (later.size() != 64) later.push_back(filled(allocator, other, 2, kBytes));
    other.synchronize();
  }
  finish_work();
  for (const BlockInfo& block : later) EXPECT_TRUE(holds(other, block, 2));
}

TEST_P(CreatedContext, NoWorkOfMemlanesIsQueuedOnItsStreams) {
  EXPECT_FALSE(detail::framework::can_borrow(gpu(), stream().handle));
  const detail::cuda::CurrentScope primary(context_of(gpu()));
  EXPECT_EQ(detail::framework::can_borrow(gpu(), stream().handle), stream().handle == nullptr);
}

TEST_P(CreatedContext, APinnedBlockFreedUnderItsStreamWaitsForThatAndComesBack) {
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  void* first = detail::framework::allocate_pinned(pool, kMiB);
  fill_late(first, kMiB);
  detail::framework::deallocate_pinned(pool, first, stream(), stream());
  auto* second = static_cast<std::uint8_t*>(detail::framework::allocate_pinned(pool, kMiB));
  std::fill_n(second, kMiB, 2);
  finish_work();
  EXPECT_EQ(std::count(second, second + kMiB, 2), std::ptrdiff_t{kMiB});
  detail::framework::deallocate_pinned(pool, second, stream(), stream());
  release_cached(pool);
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

TEST_P(CreatedContext, ItsGraphKeepsWhatAFrameworkAllocatesAndFreesInTheCapture) {
  allow_capture();
  const Stream other(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  raw_driver().cuStreamBeginCapture(stream().handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
  allocator.join_capture(stream().handle);
  const BlockInfo scratch = allocator.allocate(6 * kMiB, stream().handle);
  fill_late(pointer_of(scratch), scratch.size);
  allocator.deallocate(pointer_of(scratch), stream());
  CUgraph graph = nullptr;
  ASSERT_EQ(raw_driver().cuStreamEndCapture(stream().handle, &graph), CUDA_SUCCESS);
  CUgraphExec ready = nullptr;
  ASSERT_EQ(raw_driver().cuGraphInstantiateWithFlags(&ready, graph, 0), CUDA_SUCCESS);

  detail::framework::wait_for_device(allocator.pool());
  const BlockInfo later = filled(allocator, other, 2, scratch.size);
  other.synchronize();
  raw_driver().cuGraphLaunch(ready, stream().handle);
  finish_work();
  EXPECT_TRUE(holds(other, later, 2));
  raw_driver().cuGraphExecDestroy(ready);
  raw_driver().cuGraphDestroy(graph);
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
  auto* second = static_cast<std::uint8_t*>(allocator.allocate(kMiB, 0));
  std::fill_n(second, kMiB, 2);
  finish_work();
  EXPECT_EQ(std::count(second, second + kMiB, 2), std::ptrdiff_t{kMiB});
  allocator.deallocate(second);
  allocator.release_cached();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

TEST_P(CreatedContext, ItsCaptureSurvivesFreesAndKeepsThePinnedBlockThatItCopies) {
  allow_capture();
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  detail::framework::PinnedAllocator pinned([&](int) { return Pool(pool); });
  FrameworkAllocator on_device{Pool(gpu())};
  void* copied = pinned.allocate(kMiB, 0);
  void* noted = pointer_of(on_device.allocate(kMiB, nullptr));
  raw_driver().cuStreamBeginCapture(stream().handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
  fill_late(copied, kMiB);
  pinned.record_stream(copied, stream());
  pinned.deallocate(copied);
  on_device.record_stream(noted, stream());
  on_device.deallocate(noted);
  CUgraph graph = nullptr;
  ASSERT_EQ(raw_driver().cuStreamEndCapture(stream().handle, &graph), CUDA_SUCCESS);
  pinned.release_cached();
  on_device.release_cached();
  EXPECT_EQ(pool.stats().live_bytes, kMiB);
  EXPECT_EQ(on_device.pool().stats().reserved_bytes, 0U);
  raw_driver().cuGraphDestroy(graph);
  pool.deallocate(copied);
}

TEST_P(CreatedContext, ItsGraphWritesToNoLaterPinnedBlock) {
  allow_capture();
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  detail::framework::PinnedAllocator pinned([&](int) { return Pool(pool); });
  void* written = pinned.allocate(kMiB, 0);
  raw_driver().cuStreamBeginCapture(stream().handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
  fill_late(written, kMiB);
  pinned.record_stream(written, stream());
  CUgraph graph = nullptr;
  ASSERT_EQ(raw_driver().cuStreamEndCapture(stream().handle, &graph), CUDA_SUCCESS);
  CUgraphExec ready = nullptr;
  ASSERT_EQ(raw_driver().cuGraphInstantiateWithFlags(&ready, graph, 0), CUDA_SUCCESS);
  pinned.deallocate(written);
  finish_work();

  auto* later = static_cast<std::uint8_t*>(pinned.allocate(kMiB, 0));
  std::fill_n(later, kMiB, 2);
  raw_driver().cuGraphLaunch(ready, stream().handle);
  finish_work();
  ASSERT_EQ(std::count(later, later + kMiB, 2), std::ptrdiff_t{kMiB});
  raw_driver().cuGraphExecDestroy(ready);
  raw_driver().cuGraphDestroy(graph);
  pinned.deallocate(later);
  pool.deallocate(written);
}

INSTANTIATE_TEST_SUITE_P(, CreatedContext, ::testing::Bool());

}  // namespace
}  // namespace memlane::testing
