// One thread captures graphs again and again, while another only frees or uses other streams.
#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <future>
#include <thread>

#include "device/cuda/capture_watch.hpp"
#include "device/cuda/context_lock.hpp"
#include "fake_driver/control.hpp"
#include "integrations/fixture.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/graph.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

constexpr int kRounds = 40;

/// Calls `other` again and again on a thread of its own, and captures whenever that has been
/// seen to run. Returns how many captures were ruined.
int ruined_beside(const Stream& stream, const std::function<void()>& other) {
  constexpr int kCaptures = 60;
  const detail::cuda::CurrentScope current(context_of(stream.device()));
  const RawDriver& driver = raw_driver();
  std::atomic<int> calls = 0;
  const std::jthread thread([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      EXPECT_NO_THROW(other());
      ++calls;
    }
  });
  int ruined = 0;
  // On a busy machine, each yield can take milliseconds.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
  for (int capture = 0; capture != kCaptures && std::chrono::steady_clock::now() < end; ++capture) {
    for (const int before = calls; calls == before;) std::this_thread::yield();
    CUgraph graph = nullptr;
    driver.cuStreamBeginCapture(stream.native(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    ruined += driver.cuStreamEndCapture(stream.native(), &graph) != CUDA_SUCCESS ? 1 : 0;
    if (graph != nullptr) driver.cuGraphDestroy(graph);
  }
  return ruined;
}

class CaptureRace : public Scenario {
 protected:
  /// Each has a handle of its own, which the pool has never seen in a capture.
  const SortedStream& unseen_stream() { return streams_.emplace_back(new_stream()); }

 private:
  std::deque<SortedStream> streams_;
};

TEST_P(CaptureRace, AnotherThreadsFreesNeitherCrashNorRuinACapture) {
  for (int round = 0; round != kRounds; ++round) {
    const SortedStream& stream = unseen_stream();
    const Pool pool = new_pool(16 * kMiB);
    const auto drop = [&] { pool.deallocate(pool.allocate(kSmallBlock), stream); };
    EXPECT_EQ(ruined_beside(stream, drop), 0);
    pool.deallocate(pool.allocate(12 * kMiB));  // Nothing has been held for good.
  }
}

TEST_P(CaptureRace, TheThreadThatAllocatedMayFreeWhileAnotherCaptures) {
  constexpr std::size_t kBlocks = 1000;
  const Pool pool = new_pool();
  for (int round = 0; round != kRounds; ++round) {
    const SortedStream& stream = unseen_stream();
    std::vector<void*> blocks;
    const auto drop = [&] {
      if (blocks.capacity() == 0) {
        while (blocks.size() != kBlocks) blocks.push_back(pool.allocate(1, stream));
      } else if (!blocks.empty()) {
        pool.deallocate(blocks.back(), stream);
        blocks.pop_back();
      }
    };
    EXPECT_EQ(ruined_beside(stream, drop), 0);
    for (void* block : blocks) pool.deallocate(block, stream);
  }
}

TEST_P(CaptureRace, AHelperThatTheCaptureWaitsForFreesIntoTheGraph) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  void* block = pool.allocate(kLargeBlock);
  Graph graph(stream);
  queue_fill(stream, block, 1, kLargeBlock);
  std::thread([&] { pool.deallocate(block, stream); }).join();
  ASSERT_TRUE(graph.end());
  pool.deallocate(pool.allocate(1, stream), stream);
  stream->synchronize();
  void* next = filled_block(pool, stream, 2, kLargeBlock);
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, next, 2, kLargeBlock));
}

TEST_P(CaptureRace, OtherThreadsAskTheDriverNothingOfACaptureThatUsesThePool) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake counts calls";
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  void* older = pool.allocate(kLargeBlock, stream);
  Graph graph(stream);
  void* newer = pool.allocate(kSmallBlock, stream);
  const auto count_touches = [] {
    return fake::calls("cuStreamGetCaptureInfo") + fake::calls("cuEventRecord") +
           fake::calls("cuStreamWaitEvent") + fake::calls("cuGraphRetainUserObject");
  };
  const std::size_t before = count_touches();
  for (void* block : {older, newer}) std::thread([&] { pool.deallocate(block, stream); }).join();
  EXPECT_EQ(count_touches(), before);
  EXPECT_TRUE(graph.end());
}

TEST_P(CaptureRace, AnotherThreadsFreeLeavesTheChoiceOfArenaOpen) {
  const Pool pool = new_pool();
  const Arena arena = pool.create_arena();
  const SortedStream stream = new_stream();
  void* older = pool.allocate(kLargeBlock, stream);
  Graph graph(stream);
  std::thread([&] { pool.deallocate(older, stream); }).join();
  arena.share_with_capture(stream);
  pool.deallocate(pool.allocate(kLargeBlock, stream), stream);
  EXPECT_EQ(arena.reserved_bytes(), kLargeBlock);
  EXPECT_TRUE(graph.end());
}

MEMLANE_SCENARIO_IN(CaptureRace, with_every_stream({PoolSort::gpu_pages}));

class CaptureWatch : public BackendTest {};

TEST_P(CaptureWatch, FreesOnTheDefaultStreamRuinNoCapture) {
  const ForeignStream blocking(device(), true);
  const Pool pool(device());
  const Stream other(device());
  const auto use_both = [&] {
    for (const Stream& stream : {device().default_stream(), other}) {
      pool.deallocate(pool.allocate(2 * kMiB, stream), stream);
    }
  };
  for (int round = 0; round != kRounds; ++round) {
    EXPECT_EQ(ruined_beside(Stream::borrow(device(), blocking.handle()), use_both), 0);
  }
}

TEST_P(CaptureWatch, AFrameworkNotesAStreamWithoutAskingForItsCapture) {
  const Stream captured(device());
  FrameworkAllocator on_device{Pool(device())};
  const Pool pinned_pool(device(), {.kind = MemoryKind::pinned});
  detail::framework::PinnedAllocator pinned([&](int) { return Pool(pinned_pool); });
  // A pinned block is noted by the thread that copies it, and only its free can come at any time.
  std::vector<void*> copied;
  const auto copy_more = [&] {
    for (int count = 0; count != 1000; ++count) {
      copied.push_back(pinned.allocate(kKiB, device().index()));
      pinned.record_stream(copied.back(), {device().index(), captured.native(), count % 2 == 0});
    }
  };
  copy_more();
  const auto note_and_free = [&] {
    for (const bool is_lasting : {true, false}) {
      const StreamRef user{device().index(), captured.native(), is_lasting};
      void* block = pointer_of(on_device.allocate(kSmallBlock, nullptr));
      on_device.record_stream(block, user);
      on_device.deallocate(block);
    }
    if (copied.empty()) return;
    pinned.deallocate(copied.back());
    copied.pop_back();
  };
  EXPECT_EQ(ruined_beside(captured, note_and_free), 0);
  const auto count_questions = [] {
    return on_fake_driver() ? fake::calls("cuStreamGetCaptureInfo") : 0;
  };
  copy_more();
  Graph graph(captured, CaptureMode::thread_local_only);
  const std::size_t before = count_questions();
  std::thread(note_and_free).join();
  EXPECT_EQ(count_questions(), before);
  EXPECT_TRUE(graph.end());
  for (void* block : copied) pinned.deallocate(block);
  on_device.release_cached();
  pinned.release_cached();
  EXPECT_EQ(on_device.stats().reserved_bytes.current + pinned.stats().reserved_bytes.current, 0U);
}

TEST_P(CaptureWatch, AFrameworksFreeFindsTheCaptureThatItHasNoted) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake counts calls";
  const Stream captured(device());
  FrameworkAllocator allocator{Pool(device())};
  void* block = pointer_of(allocator.allocate(kLargeBlock, nullptr));
  Graph graph(captured, CaptureMode::thread_local_only);
  allocator.join_capture(captured.native());
  const std::size_t before = fake::calls("cuStreamGetCaptureInfo");
  std::thread([&] { allocator.deallocate(block, lasting(captured)); }).join();
  EXPECT_EQ(fake::calls("cuStreamGetCaptureInfo"), before);
  EXPECT_TRUE(graph.end());
}

TEST_P(CaptureWatch, AFreeSucceedsThoughTheCaptureIsRuinedUnderIt) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake can fail at that very call";
  const Pool pool(device());
  const Stream captured(device());
  void* block = pool.allocate(kLargeBlock);
  Graph graph(captured);
  fake::fail_call("cuStreamGetCtx", 1, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  pool.deallocate(block, Stream(captured.native()));
  EXPECT_TRUE(fake::stop_failing());
  EXPECT_EQ(pool.stats().live_bytes, 0U);
}

TEST_P(CaptureWatch, NoCaptureBeginsDuringATouch) {
  if (!detail::cuda::can_lock(context_of(device()))) GTEST_SKIP() << "the driver is too old";
  const Stream stream(device());
  std::atomic<bool> has_begun = false;
  std::jthread capturer;
  const auto touch = [&] {
    capturer = std::jthread([&] {
      Graph graph(stream);
      has_begun = true;
      EXPECT_TRUE(graph.end());
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_FALSE(has_begun);
  };
  EXPECT_TRUE(gpu_of(device()).between_captures(stream.native(), touch));
}

TEST_P(CaptureWatch, AVisitorFindsTheCaptureThatIsUnderWayAndNotAnEarlierOne) {
  detail::Backend& gpu = gpu_of(device());
  const Stream stream(device());
  const auto visit_apart = [&] {
    return std::async(std::launch::async, [&] { return gpu.visit_capture(stream.native()); }).get();
  };
  Graph first(stream);
  const std::uint64_t id = gpu.join_capture(stream.native())->id;
  EXPECT_TRUE(gpu.visit_capture(stream.native()).is_member);
  EXPECT_FALSE(visit_apart().is_member);
  EXPECT_EQ(visit_apart().capture->id, id);
  ASSERT_TRUE(first.end());
  EXPECT_EQ(visit_apart().capture, nullptr);

  Graph second(stream);
  EXPECT_FALSE(gpu.visit_capture(stream.native()).is_member);
  EXPECT_EQ(visit_apart().capture->id, gpu.capture_id(stream.native()));
  EXPECT_NE(gpu.capture_id(stream.native()), id);
  EXPECT_TRUE(second.end());
}

TEST_P(CaptureWatch, AMemberOfOneCaptureIsNoMemberOfAnother) {
  detail::Backend& gpu = gpu_of(device());
  const Stream own(device());
  const Stream foreign(device());
  Graph first(own, CaptureMode::thread_local_only);
  Graph second(foreign, CaptureMode::thread_local_only);
  const std::uint64_t id = gpu.join_capture(own.native())->id;
  EXPECT_NE(gpu.visit_capture(foreign.native()).capture->id, id);
  EXPECT_FALSE(gpu.visit_capture(foreign.native()).is_member);
  EXPECT_TRUE(second.end());
  EXPECT_TRUE(first.end());
}

TEST_P(CaptureWatch, WithoutTheLockAStreamIsLeftAloneOnceAnotherThreadHasEndedItsCapture) {
  detail::cuda::Driver older = raw_driver();
  older.cuOccupancyMaxPotentialBlockSize = nullptr;
  const detail::cuda::Context context(older, gpu_of(device()));
  detail::cuda::CaptureWatch watch(context);
  const Stream stream(device());
  int touches = 0;
  const auto try_touching = [&] {
    return watch.between_captures(stream.native(), [&] { ++touches; });
  };
  EXPECT_TRUE(try_touching());
  Graph graph(stream);
  EXPECT_FALSE(try_touching());
  ASSERT_TRUE(graph.end());
  watch.note_capture(stream.native(), true);
  EXPECT_FALSE(try_touching());
  watch.note_user(stream.native());
  EXPECT_TRUE(try_touching());
  EXPECT_EQ(touches, 2);
}

TEST_P(CaptureWatch, WithoutTheLockOtherThreadsLeaveAStreamAloneThatIsAboutToBeCaptured) {
  detail::cuda::Driver older = raw_driver();
  older.cuOccupancyMaxPotentialBlockSize = nullptr;
  const detail::cuda::Context context(older, gpu_of(device()));
  detail::cuda::CaptureWatch watch(context);
  const Stream stream(device());
  for (NativeStream touched : {stream.native(), device().default_stream().native()}) {
    // What it expects is forgotten after a second, which a busy machine may take over this.
    EXPECT_TRUE(eventually([&] {
      watch.expect(stream.native());
      return !std::async(std::launch::async, [&] {
                return watch.between_captures(touched, [] {});
              }).get();
    }));
  }
}

MEMLANE_TEST_ON(CaptureWatch, gpu_only());

}  // namespace
}  // namespace memlane::testing
