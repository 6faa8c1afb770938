// A framework's blocks on streams and threads that the driver treats specially.
#include <thread>
#include <utility>

#include "fake_driver/control.hpp"
#include "integrations/fixture.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/graph.hpp"

namespace memlane::testing {
namespace {

class FrameworkOnGpu : public BackendTest {};

TEST_P(FrameworkOnGpu, AGraphKeepsWhatItsStreamFreesWhicheverFrameworkAnnouncedIt) {
  const Stream captured(device());
  const Stream other(device());
  for (const bool is_anothers : {false, true}) {
    const Pool pool(device());
    FrameworkAllocator allocator{pool};
    FrameworkAllocator another{pool};
    const BlockInfo workspace = allocator.allocate(6 * kMiB, captured.native());
    Graph graph(captured);
    (is_anothers ? another : allocator).join_capture(captured.native());
    queue_fill(captured, pointer_of(workspace), 1, workspace.size);
    ASSERT_TRUE(graph.end());
    allocator.deallocate(pointer_of(workspace));
    pass_barrier(pool);
    const BlockInfo later = filled(allocator, other, 2, workspace.size);
    other.synchronize();
    graph.launch(captured);
    captured.synchronize();
    EXPECT_TRUE(holds(other, later, 2));
  }
}

TEST_P(FrameworkOnGpu, AFrameworkUsesAnotherGpusStreamInItsCapture) {
  if (gpu_count() < 2) GTEST_SKIP() << "it needs two GPUs";
  const Stream far(Device::cuda(1));
  FrameworkAllocator allocator{Pool(device())};
  Graph graph(far);
  allocator.join_capture(far.native());
  allocator.deallocate(pointer_of(allocator.allocate(kMiB, far.native())), {0, far.native(), true});
  EXPECT_TRUE(graph.end());
  EXPECT_EQ(allocator.stats().all.blocks.current, 0U);
  EXPECT_FALSE(gpu_of(device()).has_other_contexts());
}

TEST_P(FrameworkOnGpu, AFrameworksPinnedBlockIsFreedThoughTheDriverRefusesTheThread) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake can fail at that very call";
  const Pool pool(device(), {.kind = MemoryKind::pinned});
  const StreamRef null{device().index(), nullptr, true};
  detail::framework::PinnedAllocator noting([&](int) { return Pool(pool); });
  void* noted = noting.allocate(kMiB, device().index());
  noting.record_stream(noted, null);
  auto unnoted = detail::framework::allocate_pinned(pool, kMiB);
  fake::fail_call(fake::kAnyFunction, 1, CUDA_ERROR_NOT_PERMITTED, 100);
  noting.deallocate(noted);
  detail::framework::deallocate_pinned(pool, std::move(unnoted), null, null);
  EXPECT_TRUE(fake::stop_failing());
  release_cached(pool);
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
}

TEST_P(FrameworkOnGpu, AFrameworksFreeLeavesAStreamThatMayBeGoneAloneOnceItsCaptureHasEnded) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake reports a use of a destroyed stream";
  FrameworkAllocator allocator{Pool(device())};
  void* block = pointer_of(allocator.allocate(6 * kMiB, nullptr));
  StreamRef current;
  {
    const ForeignStream external(device());
    current = {device().index(), external.handle(), false};
    Graph graph(Stream::borrow(device(), current.handle));
    allocator.join_capture(current.handle);
    EXPECT_TRUE(graph.end());
  }
  allocator.deallocate(block, current);
  EXPECT_EQ(allocator.stats().all.blocks.current, 0U);
}

TEST_P(FrameworkOnGpu, AThreadWithNoContextFreesAFrameworksBlockForItsOwnStream) {
  FrameworkAllocator allocator{Pool(device())};
  const detail::cuda::CurrentScope current(context_of(device()));
  const StreamRef per_thread{device().index(), CU_STREAM_PER_THREAD, true};
  const BlockInfo first = allocator.allocate(8 * kMiB, per_thread.handle);
  std::thread([&] { allocator.deallocate(pointer_of(first), per_thread); }).join();
  EXPECT_TRUE(overlap(first, allocator.allocate(first.size, per_thread.handle)));
}

MEMLANE_TEST_ON(FrameworkOnGpu, gpu_only());

}  // namespace
}  // namespace memlane::testing
