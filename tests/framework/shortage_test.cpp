// What a framework has freed, but not given back yet, when memory is short or is paused.
#include <atomic>
#include <chrono>
#include <string>
#include <thread>

#include <memlane/memlane.hpp>

#include "framework/fixture.hpp"
#include "kit/faults.hpp"
#include "kit/graph.hpp"
#include "kit/throws.hpp"
#include "pool/pool_core.hpp"
#include "pool/residency.hpp"

namespace memlane::testing {
namespace {

class FrameworkShortage : public BackendTest {
 protected:
  static StreamRef external(const Stream& stream) {
    return {stream.device().index(), stream.native(), false};
  }
  static bool is_paused(const BlockInfo& block) {
    return detail::is_paused({block.address, block.address + block.size});
  }
  /// Lets another thread get to its wait.
  static void give_way() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }
};

TEST_P(FrameworkShortage, WaitsForTheUsersOfAnExternalStreamsBlock) {
  const Stream own(device());
  const Stream user(device());
  GpuAllocator allocator(Pool(device(), {.limit = 20 * kMiB}));
  const BlockInfo first = allocator.allocate(12 * kMiB, external(own));
  user.enqueue(give_way);
  queue_fill(user, pointer_of(first), 1, first.size);
  allocator.record_stream(pointer_of(first), lasting(user));
  allocator.deallocate(pointer_of(first));

  const BlockInfo second = allocator.allocate(12 * kMiB, external(own));
  queue_fill(own, pointer_of(second), 2, second.size);
  user.synchronize();
  EXPECT_TRUE(holds(own, second, 2));
}

TEST_P(FrameworkShortage, LeavesAnotherLibrarysCaptureAlone) {
  const Stream own(device());
  const Stream foreign(device());
  const Stream captured(device());
  GpuAllocator allocator(Pool(device(), {.limit = 20 * kMiB}));
  static_cast<void>(allocator.allocate(512, external(foreign)));
  const BlockInfo held = allocator.allocate(512, external(foreign));
  {
    const Stall stall(own);
    allocator.record_stream(pointer_of(held), lasting(own));
    allocator.deallocate(pointer_of(held));
  }
  Graph graph(captured);
  EXPECT_THROW(static_cast<void>(allocator.allocate(20 * kMiB, lasting(own))), OutOfMemory);
  EXPECT_TRUE(graph.end());
}

TEST_P(FrameworkShortage, TwoThreadsBothGetWhatLingered) {
  const Stream own(device());
  const Stream current(device());
  GpuAllocator allocator(Pool(device(), {.limit = 20 * kMiB}));
  const BlockInfo old = allocator.allocate(18 * kMiB, lasting(own));
  Stall stall(current);
  allocator.deallocate(pointer_of(old), lasting(current));
  const auto use = [&](std::uint8_t value) {
    EXPECT_NO_THROW(EXPECT_TRUE(holds(own, filled(allocator, own, value, 4 * kMiB), value)));
  };
  const std::jthread first(use, 1);
  const std::jthread second(use, 2);
  give_way();
  stall.release();
}

TEST_P(FrameworkShortage, ABlockThatKeepsLingeringKeepsOneFenceForAStream) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake driver counts events";
  const Stream own(device());
  const Stream current(device());
  GpuAllocator allocator{Pool(device())};
  const Stall stall(current);
  const auto cycle = [&] {
    allocator.deallocate(pointer_of(allocator.allocate(4096, lasting(own))), lasting(current));
  };
  cycle();
  const std::string census = driver_census();
  for (int round = 0; round != 10; ++round) cycle();
  EXPECT_EQ(driver_census(), census);
}

TEST_P(FrameworkShortage, EmptyingTheCacheReleasesUncachedBlocksToo) {
  if (!on_fake_driver()) GTEST_SKIP() << "only the fake driver counts exactly";
  const Stream own(device());
  GpuAllocator allocator{Pool(device())};
  const std::size_t before = driver_bytes();
  allocator.set_caching(false);
  {
    const Stall stall(own);
    allocator.deallocate(pointer_of(filled(allocator, own, 1, 4 * kMiB)));
  }
  allocator.release_cached();
  EXPECT_EQ(driver_bytes(), before);
}

TEST_P(FrameworkShortage, AResumeNeedsNoRoomForAPausedBlockThatWasFreed) {
  const Stream own(device());
  const Stream foreign(device());
  const Pool pool(device(), {.limit = 20 * kMiB});
  GpuAllocator allocator(pool);
  const Scope scope("weights");
  const BlockInfo kept = filled(allocator, own, 1, 4 * kMiB);
  const BlockInfo freed = allocator.allocate(12 * kMiB, external(foreign));
  pool.pause({"weights"});
  allocator.deallocate(pointer_of(freed));
  const DeviceMemory other(12 * kMiB, device(), {.pool = pool});
  pool.resume("weights");
  EXPECT_TRUE(holds(own, kept, 1));
}

TEST_P(FrameworkShortage, APauseLeavesASegmentThatAnotherScopeHasJustUsed) {
  const Stream own(device());
  const Stream foreign(device());
  for (int moment = 1; moment <= 4; ++moment) {
    const Pool pool(device());
    GpuAllocator allocator(pool);
    const Scope scope("weights");
    static_cast<void>(allocator.allocate(4 * kMiB, lasting(own)));
    static_cast<void>(allocator.allocate(512, external(foreign)));
    BlockInfo others;
    int listings = 0;
    const auto intruder = std::make_shared<const detail::Subletter>([&](detail::Sublets&) {
      if (++listings != moment) return;
      std::thread([&] { others = allocator.allocate(512, external(foreign)); }).join();
    });
    detail::PoolCore::of(pool).add_subletter(intruder);
    pool.pause({"weights"});
    ASSERT_FALSE(is_paused(others)) << "at listing " << moment;
    queue_fill(foreign, pointer_of(others), 3, others.size);
    EXPECT_TRUE(holds(foreign, others, 3));
    pool.resume("weights");
  }
}

TEST_P(FrameworkShortage, APauseLeavesALingeringBlockThatAnotherScopeTakes) {
  const Stream own(device());
  const Stream current(device());
  const Pool pool(device());
  GpuAllocator allocator(pool);
  const Scope scope("weights");
  // So many blocks keep the pause choosing for long enough.
  for (int block = 0; block != 2000; ++block) {
    static_cast<void>(allocator.allocate(512, lasting(own)));
  }
  for (int round = 0; round != 10; ++round) {
    const BlockInfo old = allocator.allocate(4 * kMiB, lasting(own));
    {
      const Stall stall(current);
      allocator.deallocate(pointer_of(old), lasting(current));
    }
    // The other thread starts while the pause chooses, which follows its third listing.
    std::atomic<int> listings{0};
    const auto signal =
        std::make_shared<const detail::Subletter>([&](detail::Sublets&) { ++listings; });
    detail::PoolCore::of(pool).add_subletter(signal);
    BlockInfo others;
    std::thread taker([&] {
      while (listings < 3) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::microseconds(20 * round));
      others = allocator.allocate(4 * kMiB, lasting(own));
    });
    pool.pause({.tag = "weights", .keep_contents = false});
    taker.join();
    EXPECT_FALSE(is_paused(others));
    pool.resume("weights");
    allocator.deallocate(pointer_of(others));
  }
}

TEST_P(FrameworkShortage, APauseRefusesACaptureThatBeginsWhileItWaitsForTheCpu) {
  const Stream stream(device());
  const Stream on_cpu(Device::cpu());
  const Pool pool(device());
  GpuAllocator allocator(pool);
  Stall stall(on_cpu);
  std::jthread pauser([&] { EXPECT_TRUE(throws<CaptureError>([&] { return pool.pause(); })); });
  give_way();
  allocator.begin_route({0, 1}, [](NativeStream) { return true; });
  Graph graph(stream, CaptureMode::thread_local_only);
  stall.release();
  pauser.join();
  EXPECT_TRUE(graph.end());
  allocator.end_route({0, 1});
}

MEMLANE_TEST_ON(FrameworkShortage, gpu_only());

}  // namespace
}  // namespace memlane::testing
