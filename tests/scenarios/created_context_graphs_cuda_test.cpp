// Graphs that a framework's program captures in a context that it has created.
#include <memory>
#include <thread>
#include <utility>

#include "scenarios/created_context.hpp"

namespace memlane::testing {
namespace {

/// The null stream cannot be captured, so the per-thread one takes its place.
class CreatedContextGraph : public CreatedContext {
 protected:
  void SetUp() override {
    CreatedContext::SetUp();
    if (GetParam()) use_the_per_thread_stream();
  }
  void TearDown() override {
    destroy_graph();
    CreatedContext::TearDown();
  }

  void begin_capture() const {
    raw_driver().cuStreamBeginCapture(stream().handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
  }
  void end_capture() {
    CUgraph graph = nullptr;
    ASSERT_EQ(raw_driver().cuStreamEndCapture(stream().handle, &graph), CUDA_SUCCESS);
    ASSERT_EQ(raw_driver().cuGraphInstantiateWithFlags(&graph_, graph, 0), CUDA_SUCCESS);
    raw_driver().cuGraphDestroy(graph);
  }
  /// The graph writes to a block that is allocated and freed in the capture.
  void capture_with_scratch(FrameworkAllocator& allocator) {
    begin_capture();
    free_while_busy(allocator);
    end_capture();
  }
  void launch() const {
    ASSERT_EQ(raw_driver().cuGraphLaunch(graph_, stream().handle), CUDA_SUCCESS);
  }
  void replay() const {
    launch();
    finish_work();
  }
  void destroy_graph() {
    if (graph_ != nullptr) raw_driver().cuGraphExecDestroy(std::exchange(graph_, nullptr));
  }
  /// The driver lets go of what a graph has held in its own time.
  bool empties_without_graph(const Pool& pool) {
    destroy_graph();
    return eventually([&] {
      finish_work();
      pass_barrier(pool);
      release_cached(pool);
      return pool.stats().reserved_bytes == 0;
    });
  }

 private:
  CUgraphExec graph_ = nullptr;
};

TEST_P(CreatedContextGraph, ItKeepsItsScratchMemoryFromEveryStreamWhileItLives) {
  const Stream other(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  capture_with_scratch(allocator);

  const BlockInfo larger = allocator.allocate(7 * kMiB, stream().handle);
  raw_driver().cuMemsetD8Async(larger.address, 2, larger.size, stream().handle);
  pass_barrier(allocator.pool());
  const BlockInfo elsewhere = filled(allocator, other, 2, 6 * kMiB);
  other.synchronize();
  replay();
  for (const BlockInfo& block : {larger, elsewhere}) {
    EXPECT_TRUE(holds(other, block, 2));
    allocator.deallocate(pointer_of(block));
  }
  EXPECT_TRUE(empties_without_graph(allocator.pool()));
}

TEST_P(CreatedContextGraph, ItsCaptureUsesAFreedBlockAgain) {
  FrameworkAllocator allocator{Pool(gpu())};
  begin_capture();
  const BlockInfo first = allocator.allocate(6 * kMiB, stream().handle);
  allocator.deallocate(pointer_of(first), stream());
  EXPECT_TRUE(overlap(first, allocator.allocate(first.size, stream().handle)));
  end_capture();
}

TEST_P(CreatedContextGraph, AnotherThreadMayWaitForThePrimaryContextDuringItsCapture) {
  FrameworkAllocator allocator{Pool(gpu())};
  raw_driver().cuStreamBeginCapture(stream().handle, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  free_while_busy(allocator);
  std::thread([] {
    const auto primary = enter_primary();
    EXPECT_EQ(raw_driver().cuCtxSynchronize(), CUDA_SUCCESS);
  }).join();
  end_capture();
}

TEST_P(CreatedContextGraph, ItKeepsTheContextInUseNoLongerThanItLives) {
  FrameworkAllocator allocator{Pool(gpu())};
  begin_capture();
  allocator.join_capture(stream().handle);
  end_capture();
  release_cached(allocator.pool());
  EXPECT_TRUE(gpu_of(gpu()).has_other_contexts());
  destroy_graph();
  EXPECT_TRUE(eventually([&] {
    finish_work();
    release_cached(allocator.pool());
    return !gpu_of(gpu()).has_other_contexts();
  }));
}

TEST_P(CreatedContextGraph, ItsLaunchEndsBeforeMemoryGoesBack) {
  for (const bool is_announced : {false, true}) {
    FrameworkAllocator allocator{Pool(gpu())};
    const BlockInfo workspace = allocator.allocate(6 * kMiB, stream().handle);
    const auto life = std::make_shared<char>();
    if (is_announced) allocator.hold_for_graph(stream().handle, life);
    begin_capture();
    if (!is_announced) allocator.deallocate(pointer_of(allocator.allocate(1, stream().handle)));
    fill_late(pointer_of(workspace), workspace.size);
    end_capture();
    allocator.deallocate(pointer_of(workspace));

    pass_barrier(allocator.pool());
    allocator.pool().trim();
    launch();
    std::thread([&] { allocator.release_cached(); }).join();
    EXPECT_TRUE(is_idle());
    EXPECT_TRUE(empties_without_graph(allocator.pool()));
  }
}

TEST_P(CreatedContextGraph, ItsCaptureSurvivesTheFreeOfABlockThatNotedItsStream) {
  FrameworkAllocator allocator{Pool(gpu())};
  void* noted = pointer_of(allocator.allocate(kMiB, nullptr));
  begin_capture();
  allocator.record_stream(noted, stream());
  allocator.deallocate(noted);
  end_capture();
  allocator.release_cached();
  EXPECT_EQ(allocator.pool().stats().reserved_bytes, 0U);
}

TEST_P(CreatedContextGraph, ItKeepsAPinnedBlockThatNotedItsStreamWhileItLives) {
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  detail::framework::PinnedAllocator pinned([&](int) { return Pool(pool); });
  void* written = pinned.allocate(kMiB, 0);
  begin_capture();
  fill_late(written, kMiB);
  pinned.record_stream(written, stream());
  pinned.deallocate(written);
  end_capture();
  pinned.release_cached();

  void* later = pinned.allocate(kMiB, 0);
  EXPECT_TRUE(survives(later, kMiB, [&] { replay(); }));
  pinned.deallocate(later);
  EXPECT_TRUE(empties_without_graph(pool));
}

TEST_P(CreatedContextGraph, ItKeepsAPinnedBlockThatItsCaptureFreesWhileItLives) {
  const Pool pool(gpu(), {.kind = MemoryKind::pinned});
  PinnedBlock written = allocate_pinned(pool, kMiB);
  begin_capture();
  fill_late(written.pointer, kMiB);
  deallocate_pinned(pool, std::move(written), stream(), stream());
  end_capture();
  release_cached(pool);

  PinnedBlock later = allocate_pinned(pool, kMiB);
  EXPECT_TRUE(survives(later.pointer, kMiB, [&] { replay(); }));
  deallocate_pinned(pool, std::move(later), {}, {});
  EXPECT_TRUE(empties_without_graph(pool));
}

TEST_P(CreatedContextGraph, NoStreamOfADestroyedContextIsAskedAboutItsCapture) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake counts calls";
  FrameworkAllocator allocator{Pool(gpu())};
  void* block = pointer_of(allocator.allocate(kKiB, nullptr));
  capture_with_scratch(allocator);
  const StreamRef gone{0, stream().handle, false};
  destroy();
  const std::size_t before = fake::calls("cuStreamIsCapturing");
  allocator.deallocate(block, gone);
  EXPECT_EQ(fake::calls("cuStreamIsCapturing"), before);
  SetUp();
}

TEST_P(CreatedContextGraph, TheContextMayBeDestroyedWithIt) {
  FrameworkAllocator allocator{Pool(gpu())};
  for (int life = 0; life != 2; ++life) {
    capture_with_scratch(allocator);
    replay();
    destroy_graph();
    destroy();
    SetUp();
  }
  EXPECT_TRUE(empties_without_graph(allocator.pool()));
}

INSTANTIATE_TEST_SUITE_P(, CreatedContextGraph, ::testing::Bool());

}  // namespace
}  // namespace memlane::testing
