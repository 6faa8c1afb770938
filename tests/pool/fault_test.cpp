// Each host allocation, system call and driver call fails in turn, in every part of the pool.
#include <ostream>

#include <memlane/memlane.hpp>

#include "device/access.hpp"
#include "kit/graph.hpp"
#include "kit/sanitizers.hpp"
#include "pool/story.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kFewBytes = 3000;
constexpr std::size_t kOnePage = 2 * kMiB;

// One thread makes all the calls, and under ThreadSanitizer each is slow.
constexpr bool kIsBrief = kUnderTsan;
/// Only reading the host's free memory, and guard mode's paint, take more than 48 calls.
constexpr std::size_t kSparseFrom = kIsBrief ? 1 : 48;

struct Build {
  const char* name;
  DeviceType type;
  PoolOptions options = {};
};

std::ostream& operator<<(std::ostream& out, const Build& build) { return out << build.name; }

const Build kCpuPages{"cpu", DeviceType::cpu};
const Build kGpuPages{"cuda", DeviceType::cuda};
const Build kCpuChunks{"cpu_chunks", DeviceType::cpu, {.move_pages = false}};
const Build kGpuChunks{"cuda_chunks", DeviceType::cuda, {.move_pages = false}};
const Build kGpuGuarded{"cuda_guard", DeviceType::cuda, {.guard = GuardMode::on}};

class Faults : public ::testing::TestWithParam<Build> {
 protected:
  void SetUp() override {
    if (on_gpu() && !on_fake_driver()) GTEST_SKIP() << "needs the fake driver";
    first_ = Stream(device());
    second_ = Stream(device());
  }

  static bool on_gpu() { return GetParam().type == DeviceType::cuda; }
  static Device device() { return on_gpu() ? Device::cuda(0) : Device::cpu(); }
  static const PoolOptions& options() { return GetParam().options; }

  /// Sweeps every sort of fault over `round`, which must leave the driver as it found it.
  static void sweep_all(const std::function<void(Trial&)>& round) {
    std::vector<Fault> faults = {{Failing::allocation}, {Failing::allocation, true}};
    const Failing lack = on_gpu() ? Failing::driver_memory : Failing::system_call;
    faults.insert(faults.end(), {{lack}, {lack, true}});
    if (on_gpu()) faults.push_back({Failing::driver_call});
    if (options().kind == MemoryKind::pinned) faults.push_back({Failing::system_call});
    if (kIsBrief) faults = {{Failing::allocation, true}};

    // Or a refusal would take back what earlier tests left in the device's own pool.
    const Pool usual = device().pool(options().kind);
    const Pool staging = device().pool(MemoryKind::pinned);
    for (const Pool& pool : {usual, staging, usual, staging}) {
      pool.trim();
      expect_no_violations();  // It waits for the events that the trim has recorded.
    }
    const std::string before = driver_census();
    for (const Fault& fault : faults) {
      const auto round_and_census = [&](Trial& trial) {
        round(trial);
        EXPECT_TRUE(eventually([&] {
          staging.trim();  // Any trim also ends the pools that were dropped with work unproven.
          return driver_census() == before;
        })) << driver_census()
            << ", and before: " << before;
      };
      const std::size_t count = sweep(fault, round_and_census, kSparseFrom);
      EXPECT_GT(count, 0U) << fault;
      if (HasFailure()) return;
    }
  }

  void tell_all(const PoolOptions& given, const std::function<void(Story&)>& tell) const {
    sweep_all([&](Trial& trial) {
      Story story(trial, device(), given);
      tell(story);
      story.end({first_, second_});
    });
  }

  Stream first_;
  Stream second_;
};

class FaultsInAnyPool : public Faults {};

TEST_P(FaultsInAnyPool, LeaveBlocksIntactOnEverySortOfStream) {
  const ForeignStream foreign(device());
  const Stream bare(foreign.handle());
  // Guard mode paints every byte.
  const std::size_t large = options().guard ? 4 * kFewBytes : kMiB;
  tell_all(options(), [&](Story& story) {
    for (const std::size_t bytes : {kFewBytes, large}) {
      void* shared = story.allocate(bytes, first_);
      void* on_bare = story.allocate(bytes, bare);
      first_.synchronize();
      story.read(shared, second_);
      story.call([&] { story.pool().record_use(shared, second_); });
      story.free(shared, first_);
      story.free(on_bare, bare);
      story.free(story.allocate(bytes, bare), bare);

      std::optional<Stream> stranger(device());
      void* passed = story.allocate(bytes, first_);
      stranger->wait(first_.record());
      story.free(passed, *stranger);
      EXPECT_TRUE(story.call([&] { stranger.reset(); }));
    }
    story.trim();
    story.empty(first_);
    story.free(story.allocate(kFewBytes, second_), second_);
  });
}

INSTANTIATE_TEST_SUITE_P(
    , FaultsInAnyPool,
    ::testing::Values(kCpuPages, kGpuPages, kCpuChunks, kGpuChunks, kGpuGuarded,
                      Build{"cpu_pass_through", DeviceType::cpu, {.pass_through = true}},
                      Build{"cuda_pass_through", DeviceType::cuda, {.pass_through = true}},
                      Build{"cuda_pinned", DeviceType::cuda, {.kind = MemoryKind::pinned}},
                      Build{"cuda_managed", DeviceType::cuda, {.kind = MemoryKind::managed}},
                      Build{"cpu_guard", DeviceType::cpu, {.guard = GuardMode::on}},
                      Build{"cpu_strict", DeviceType::cpu, {.guard = GuardMode::strict}},
                      Build{"cuda_strict", DeviceType::cuda, {.guard = GuardMode::strict}}),
    ::testing::PrintToStringParamName());

class FaultsInPagedPools : public Faults {};

TEST_P(FaultsInPagedPools, AFreeWithNoHostMemoryNeitherWaitsNorForgetsPendingWork) {
  for (const GuardMode guard : {GuardMode::off, GuardMode::on}) {
    for (const std::size_t bytes : {kFewBytes, kMiB}) {
      Trial trial({Failing::allocation, true}, 1);
      Story story(trial, device(), {.guard = guard, .stream_waits = false});
      void* used = story.allocate(bytes, first_);
      void* passed = story.allocate(bytes, first_);
      story.call([&] { story.pool().record_use(used, second_); });
      first_.synchronize();
      Stall stall(second_);
      story.read(used, second_);
      story.free(used, first_);
      story.free(passed, second_);
      story.trim();
      for (int count = 0; count < 3; ++count) story.allocate(bytes, first_);
      first_.synchronize();
      EXPECT_TRUE(stall.is_holding());
      stall.release();
      story.empty(first_);
      story.end({first_, second_});
    }
  }
}

TEST_P(FaultsInPagedPools, LeaveBlocksIntactWhilePagesMoveAtALimit) {
  const auto tell = [&](Story& story) {
    std::vector<void*> blocks(4);
    for (void*& block : blocks) block = story.allocate(kOnePage, first_);
    story.free(blocks[0], first_);
    story.free(blocks[2], first_);
    story.free(story.allocate(2 * kOnePage, second_), second_);
    void* small = story.allocate(kFewBytes, first_);
    story.free(blocks[3], first_);
    story.free(small, first_);
    story.allocate(3 * kOnePage, second_);
    second_.synchronize();
    story.call([&] { story.pool().set_limit(5 * kOnePage); });
    // A failure may have had the idle pages released instead.
    EXPECT_TRUE(story.pool().stats().page_moves != 0 || story.was_struck());
    story.trim();
    story.empty(first_);
  };
  tell_all({.limit = 4 * kOnePage}, tell);

  // What the driver would not take back is lost, but nothing else is.
  const auto with_losses = [&](Trial& trial) {
    Story story(trial, device(), {.limit = 4 * kOnePage});
    tell(story);
    story.end({first_, second_});
  };
  EXPECT_GT(sweep({Failing::cleanup}, with_losses, kSparseFrom), 0U);
}

TEST_P(FaultsInPagedPools, LeaveAGrowingBufferIntact) {
  tell_all({}, [&](Story& story) {
    std::optional<GrowableMemory> cache;
    story.call([&] {
      cache.emplace(kOnePage, device(), GrowableOptions{.stream = first_, .pool = story.pool()});
    });
    story.adopt(cache->data(), kOnePage, first_);
    const auto expect_all_its_pages = [&] {
      story.pool().trim();
      EXPECT_GE(story.pool().stats().reserved_bytes, cache->size_bytes());
    };
    for (const std::size_t pages : {3, 1, 2}) {
      story.call([&] { cache->resize(pages * kOnePage); }, expect_all_its_pages);
      story.note_resize(cache->data(), pages * kOnePage, first_);
    }
    void* block = cache->data();
    // A stream that the driver will say nothing about cannot take a free, and that is reported.
    if (story.failing() == Failing::driver_call) cache.reset();
    EXPECT_TRUE(story.call([&] { cache.reset(); }));
    story.forget(block);
    story.empty(first_);
  });
}

TEST_P(FaultsInPagedPools, LeaveAPauseOrResumeUndoneOrDone) {
  tell_all({}, [&](Story& story) {
    story.allocate(kFewBytes, first_);
    void* doomed = story.allocate(kOnePage, first_);
    story.call([&] { story.pool().pause(); });
    EXPECT_TRUE(story.pool().is_paused());
    story.call([&] { story.pool().deallocate(doomed, first_); });
    story.forget(doomed);
    story.call([&] { story.pool().resume(); });
    story.empty(first_);
  });
}

TEST_P(FaultsInPagedPools, LeaveSpilledBlocksIntact) {
  ::testing::internal::CaptureStderr();
  tell_all({.limit = kOnePage, .spill = true}, [&](Story& story) {
    story.allocate(kOnePage, first_);
    story.allocate(kOnePage, first_);
    EXPECT_EQ(story.pool().stats().spills, 1U);
    story.empty(first_);
  });
  static_cast<void>(::testing::internal::GetCapturedStderr());
}

TEST_P(FaultsInPagedPools, LeaveANewPoolAndItsReportsUsable) {
  sweep_all([&](Trial& trial) {
    std::optional<Pool> pool;
    const auto open = [&] { pool.emplace(device(), PoolOptions{.guard = GuardMode::on}); };
    if (!trial.attempt(open)) open();
    void* block = nullptr;
    const auto allocate = [&] { block = pool->allocate(kFewBytes); };
    if (!trial.attempt(allocate)) allocate();
    trial.attempt([&] { static_cast<void>(pool->snapshot()); });
    trial.attempt([&] { static_cast<void>(pool->check_guards()); });
    trial.attempt([&] {
      try {
        static_cast<void>(pool->allocate(std::size_t{1} << 50));
      } catch (const OutOfMemory&) {
        // With its message, or else without.
      }
    });
    EXPECT_EQ(pool->snapshot().size(), 1U);
    EXPECT_TRUE(holds(first_, block, 0xff, kFewBytes));
  });
}

INSTANTIATE_TEST_SUITE_P(, FaultsInPagedPools, ::testing::Values(kCpuPages, kGpuPages),
                         ::testing::PrintToStringParamName());

class FaultsInCaptures : public Faults {
 protected:
  void SetUp() override {
    Faults::SetUp();
    if (IsSkipped()) return;
    Graph graph(first_);  // The first capture that is joined leaves the GPU a stream and an event.
    static_cast<void>(detail::Access::backend(first_)->join_capture(first_.native()));
    ASSERT_TRUE(graph.end());
  }
};

TEST_P(FaultsInCaptures, LeaveALaterTrimToWaitForABareStream) {
  const ForeignStream foreign(device());
  const Stream bare(foreign.handle());
  tell_all(options(), [&](Story& story) {
    void* block = story.allocate(kFewBytes, first_);
    first_.synchronize();
    Graph graph(bare);
    story.pool().deallocate(block, bare);
    EXPECT_TRUE(graph.end());
    graph.destroy();
    story.forget(block);
    story.trim();
    story.empty(first_);
  });
}

TEST_P(FaultsInCaptures, LeaveTheGraphAndItsMemoryIntact) {
  const std::size_t large = options().guard ? 4 * kFewBytes : kMiB;
  tell_all(options(), [&](Story& story) {
    std::optional<Arena> arena;
    story.call([&] { arena = story.pool().create_arena(); });
    void* small = story.allocate(kFewBytes, first_);
    void* older = story.allocate(large, first_);
    void* used = story.allocate(large, first_);
    Graph graph(first_);
    story.call([&] { arena->share_with_capture(first_); });
    story.free(story.allocate(large, first_), first_, true);
    story.free(small, first_, true);
    story.free(older, first_, true);
    story.read(used, first_);
    story.call([&] { story.pool().record_use(used, first_); });
    void* result = story.allocate(kFewBytes, first_);
    ASSERT_TRUE(graph.end());

    story.free(used, first_);
    story.trim();
    for (const std::size_t bytes : {kFewBytes, large, large}) story.allocate(bytes, first_);
    graph.launch(first_);
    story.free(result, first_);
    graph.destroy();
    arena.reset();
    story.empty(first_);
  });
}

INSTANTIATE_TEST_SUITE_P(, FaultsInCaptures, ::testing::Values(kGpuPages, kGpuChunks, kGpuGuarded),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace memlane::testing
