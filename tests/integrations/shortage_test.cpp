// What a framework has freed, or holds outside the pool, when memory is short or is paused.
#include <chrono>
#include <latch>
#include <thread>

#include <memlane/memlane.hpp>

#include "integrations/fixture.hpp"
#include "kit/graph.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

using detail::framework::PausableSegments;

class FrameworkShortage : public BackendTest {
 protected:
  /// Lets another thread get to its wait.
  static void give_way() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }
  /// Holds up the stream for as long, with no call of the driver needed to release it.
  static void delay(const Stream& stream) { stream.enqueue(give_way); }
};

TEST_P(FrameworkShortage, TheHostWaitsSoThatANewBlockHasNoOtherStreamsWork) {
  const Stream own(device());
  const Stream other(device());
  const Stream side(device());
  FrameworkAllocator allocator(Pool(device(), {.limit = 20 * kMiB}));
  const BlockInfo scratch = allocator.allocate(12 * kMiB, other.native());
  delay(other);
  queue_fill(other, pointer_of(scratch), 7, scratch.size);
  allocator.deallocate(pointer_of(scratch));

  side.wait(own.record());
  const BlockInfo fresh = allocator.allocate(12 * kMiB, own.native());
  queue_fill(side, pointer_of(fresh), 1, fresh.size);
  other.synchronize();
  EXPECT_TRUE(holds(side, fresh, 1));
  EXPECT_EQ(allocator.pool().stats().stream_waits, 0U);
  EXPECT_EQ(allocator.stats().retries, 1U);
}

TEST_P(FrameworkShortage, WaitsForTheStreamsThatWereRecorded) {
  const Stream own(device());
  const Stream user(device());
  FrameworkAllocator allocator(Pool(device(), {.limit = 20 * kMiB}));
  const BlockInfo first = allocator.allocate(12 * kMiB, own.native());
  delay(user);
  queue_fill(user, pointer_of(first), 1, first.size);
  allocator.record_stream(pointer_of(first), lasting(user));
  allocator.deallocate(pointer_of(first));

  const BlockInfo second = filled(allocator, own, 2, 12 * kMiB);
  user.synchronize();
  EXPECT_TRUE(holds(own, second, 2));
}

TEST_P(FrameworkShortage, LeavesAnotherLibrarysCaptureAloneAndAsksNoCallback) {
  const Stream own(device());
  const Stream other(device());
  const Stream captured(device());
  bool was_asked = false;
  const Pool pool(device(), {.limit = 20 * kMiB, .on_out_of_memory = [&](std::size_t /*bytes*/) {
                               return !(was_asked = true);
                             }});
  FrameworkAllocator allocator(pool);
  allocator.deallocate(pointer_of(allocator.allocate(18 * kMiB, other.native())));
  Graph graph(captured);
  EXPECT_NO_THROW(pool.deallocate(pool.allocate(18 * kMiB, own), own));
  EXPECT_TRUE(graph.end());
  EXPECT_FALSE(was_asked);
}

TEST_P(FrameworkShortage, ThreadsThatRunOutTogetherAllGetWhatFits) {
  constexpr int kThreads = 4;
  const Stream earlier(device());
  for (const bool moves_pages : {true, false}) {
    FrameworkAllocator allocator(Pool(device(), {.limit = 40 * kMiB, .move_pages = moves_pages}));
    for (int round = 0; round != 5; ++round) {
      allocator.deallocate(pointer_of(allocator.allocate(38 * kMiB, earlier.native())));
      std::latch start(kThreads);
      std::latch served(kThreads);
      std::vector<std::jthread> threads;
      threads.reserve(kThreads);
      for (int thread = 0; thread != kThreads; ++thread) {
        threads.emplace_back([&] {
          BlockInfo block;
          start.arrive_and_wait();
          EXPECT_NO_THROW(block = allocator.allocate(8 * kMiB, nullptr));
          served.arrive_and_wait();
          allocator.deallocate(pointer_of(block));
        });
      }
    }
  }
}

TEST_P(FrameworkShortage, SegmentsFromElsewhereCountAndGoBackBeforeAnyoneFails) {
  const Stream own(device());
  const Stream other(device());
  const Pool pool(device(), {.limit = 64 * kMiB});
  FrameworkAllocator allocator(pool);
  constexpr std::uintptr_t kStart = std::uintptr_t{1} << 50;
  allocator.add_segment({kStart, kStart + 48 * kMiB});
  allocator.remove_segment({kStart + 8 * kMiB, kStart + 16 * kMiB});
  EXPECT_EQ(allocator.room(), 24 * kMiB);
  EXPECT_EQ(allocator.stats().reserved_bytes.current, 40 * kMiB);
  EXPECT_EQ(pool.snapshot().size(), 2U);
  allocator.deallocate(pointer_of(allocator.allocate(20 * kMiB, other.native())));
  EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(60 * kMiB, own); }));

  allocator.on_shortage([&] { allocator.remove_segment({kStart, kStart + 48 * kMiB}); });
  pool.deallocate(pool.allocate(60 * kMiB, own), own);
  EXPECT_TRUE(allocator.reclaim(64 * kMiB, [&] { return allocator.room() == 64 * kMiB; }));
}

TEST_P(FrameworkShortage, ABlockFreedForAfterTheDeviceServesNoOneSooner) {
  const ForeignStream unseen(device());
  const Stream own(device());
  const Pool pool(device(), {.limit = 20 * kMiB});
  void* first = pool.allocate(12 * kMiB);
  delay(unseen.handle());
  queue_fill(unseen.handle(), first, 1, 12 * kMiB);
  detail::framework::deallocate_after_device(pool, first);
  FrameworkAllocator allocator(pool);
  const BlockInfo second = filled(allocator, own, 2, 12 * kMiB);
  Stream(unseen.handle()).synchronize();
  EXPECT_TRUE(holds(own, second, 2));
}

TEST_P(FrameworkShortage, AResumeNeedsNoRoomForAPausedBlockThatWasFreed) {
  const Stream own(device());
  const Pool pool(device(), {.limit = 20 * kMiB});
  FrameworkAllocator allocator(pool);
  const Scope scope("weights");
  const BlockInfo kept = filled(allocator, own, 1, 4 * kMiB);
  const BlockInfo freed = allocator.allocate(12 * kMiB, own.native());
  pool.pause({"weights"});
  allocator.deallocate(pointer_of(freed));
  const DeviceMemory other(12 * kMiB, device(), {.pool = pool});
  pool.resume("weights");
  EXPECT_TRUE(holds(own, kept, 1));
}

TEST_P(FrameworkShortage, APauseLeavesWhatALibraryKeepsAndWhatAnotherScopeHasUsed) {
  const Stream own(device());
  const Pool pool(device());
  FrameworkAllocator allocator(pool);
  PausableSegments segments(allocator);
  EXPECT_FALSE(segments.are_wanted());
  std::optional<Scope> scope(std::in_place, "weights");
  const BlockInfo workspace = filled(allocator, own, 1, 4 * kMiB);
  auto* shared = static_cast<char*>(segments.allocate(4 * kMiB));
  auto* unshared = static_cast<char*>(segments.allocate(4 * kMiB));
  allocator.on_pause([&](auto& kept) { kept.insert(workspace.address); });
  {
    const Scope inner("layer");
    EXPECT_TRUE(segments.admit(unshared + 512));
  }
  scope.reset();
  EXPECT_TRUE(segments.admit(shared + 512));

  EXPECT_EQ(pool.pause({"weights"}), 4 * kMiB);
  EXPECT_FALSE(segments.admit(unshared + 1024));
  queue_fill(own, shared, 2, 4 * kMiB);
  EXPECT_TRUE(holds(own, shared, 2, 4 * kMiB));
  EXPECT_TRUE(holds(own, workspace, 1));
  pool.resume("weights");
  EXPECT_TRUE(segments.deallocate(shared) && segments.deallocate(unshared));
  EXPECT_EQ(pool.stats().reserved_bytes, 4 * kMiB);
}

TEST_P(FrameworkShortage, APauseRefusesACaptureThatBeginsWhileItWaitsForTheCpu) {
  const Stream stream(device());
  const Stream on_cpu(Device::cpu());
  const Pool pool(device());
  FrameworkAllocator allocator(pool);
  std::atomic<bool> is_capturing{false};
  allocator.on_pause([&](auto& /*kept*/) {
    if (is_capturing) throw CaptureError("a graph is being captured");
  });
  Stall stall(on_cpu);
  std::jthread pauser([&] { EXPECT_TRUE(throws<CaptureError>([&] { return pool.pause(); })); });
  give_way();
  is_capturing = true;
  Graph graph(stream, CaptureMode::thread_local_only);
  stall.release();
  pauser.join();
  EXPECT_TRUE(graph.end());
}

MEMLANE_TEST_ON(FrameworkShortage, gpu_only());

}  // namespace
}  // namespace memlane::testing
