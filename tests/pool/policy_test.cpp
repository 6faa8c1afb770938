// When the pool records events, waits, moves pages and gives memory back.
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <thread>

#include <memlane/error.hpp>
#include <memlane/pool.hpp>

#include "kit/process.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class Policy : public BackendTest {};

TEST_P(Policy, AStreamReusesItsOwnMemoryAtOnceAndRecordsNoEvent) {
  const Pool pool(device());
  const Stream stream(device());
  const Stall stall(stream);
  for (const std::size_t bytes : {kKiB, 3 * kMiB}) {
    void* first = pool.allocate(bytes, stream);
    pool.deallocate(first, stream);
    const std::uint64_t driver_calls = pool.stats().driver_calls;
    for (int repeat = 0; repeat < 100; ++repeat) {
      EXPECT_EQ(pool.allocate(bytes, stream), first);
      pool.deallocate(first, stream);
    }
    EXPECT_EQ(pool.stats().driver_calls, driver_calls);
  }
  EXPECT_LE(pool.stats().events_recorded, on_gpu() ? 0U : 4U);  // The CPU polls before it grows.
}

TEST_P(Policy, AStreamWaitsForAnotherRatherThanGrowPastTheSlack) {
  const Pool pool(device(), {.stream_waits = true});
  const Stream first(device());
  const Stream second(device());
  pool.deallocate(pool.allocate(kMiB, second), second);
  void* block = pool.allocate(32 * kMiB, first);
  Stall stall(first);
  queue_fill(first, block, 1, 32 * kMiB);
  pool.deallocate(block, first);

  block = pool.allocate(32 * kMiB, second);
  queue_fill(second, block, 2, 32 * kMiB);
  EXPECT_TRUE(stall.is_holding());
  EXPECT_EQ(pool.stats().stream_waits, 1U);
  EXPECT_LE(pool.stats().reserved_bytes, 36 * kMiB);
  stall.release();
  first.synchronize();
  EXPECT_TRUE(holds(second, block, 2, 32 * kMiB));
  pool.deallocate(block, second);
}

TEST_P(Policy, WithoutStreamWaitsThePoolGrowsUpToItsLimitFirst) {
  const Pool pool(device(), {.limit = 80 * kMiB, .stream_waits = false});
  const Stream first(device());
  const Stream second(device());
  pool.deallocate(pool.allocate(kMiB, second), second);
  void* block = pool.allocate(32 * kMiB, first);
  const Stall stall(first);
  pool.deallocate(block, first);
  queue_fill(second, pool.allocate(32 * kMiB, second), 2, 32 * kMiB);
  second.synchronize();
  EXPECT_TRUE(stall.is_holding());
  EXPECT_NE(pool.allocate(32 * kMiB, second), nullptr);
  EXPECT_EQ(pool.stats().stream_waits, 1U);
}

TEST_P(Policy, ABlockFreedUnusedOnAnotherStreamKeepsItsEarlierWork) {
  const Pool pool(device(), {.limit = 2 * kMiB});
  const Stream first(device());
  const Stream second(device());
  Stall stall(first);
  void* block = pool.allocate(2 * kMiB, first);
  queue_fill(first, block, 1, 2 * kMiB);
  pool.deallocate(block, first);
  pool.deallocate(pool.allocate(2 * kMiB, first), second);

  block = pool.allocate(2 * kMiB, second);
  queue_fill(second, block, 2, 2 * kMiB);
  EXPECT_EQ(pool.stats().stream_waits, 1U);
  stall.release();
  first.synchronize();
  EXPECT_TRUE(holds(second, block, 2, 2 * kMiB));
}

TEST_P(Policy, OneStreamsFreeDoesNotTieUpTheIdleMemoryBesideIt) {
  const Pool pool(device(), {.limit = 32 * kMiB});
  const Stream busy(device());
  const Stream other(device());
  pool.deallocate(pool.allocate(32 * kMiB));
  void* block = pool.allocate(2 * kMiB, busy);
  const Stall stall(busy);
  pool.deallocate(block, busy);

  block = pool.allocate(30 * kMiB, other);
  queue_fill(other, block, 3, 30 * kMiB);
  EXPECT_TRUE(holds(other, block, 3, 30 * kMiB));
  EXPECT_TRUE(stall.is_holding());
  EXPECT_EQ(pool.stats().stream_waits, 0U);
  pool.deallocate(block, other);
}

TEST_P(Policy, FragmentedMemoryServesALargeRequestAndLiveBytesStay) {
  const Pool pool(device(), {.limit = 32 * kMiB});
  const Stream stream(device());
  std::vector<void*> blocks(16);
  for (std::size_t at = 0; at < blocks.size(); ++at) {
    blocks[at] = pool.allocate(2 * kMiB, stream);
    queue_fill(stream, blocks[at], static_cast<std::uint8_t>(at), 2 * kMiB);
  }
  for (std::size_t at = 0; at < blocks.size(); at += 2) pool.deallocate(blocks[at], stream);
  void* large = pool.allocate(16 * kMiB, stream);
  queue_fill(stream, large, 99, 16 * kMiB);
  EXPECT_EQ(pool.stats().page_moves, 8U);
  EXPECT_TRUE(holds(stream, large, 99, 16 * kMiB));
  for (std::size_t at = 1; at < blocks.size(); at += 2) {
    EXPECT_TRUE(holds(stream, blocks[at], static_cast<std::uint8_t>(at), 2 * kMiB));
  }
}

TEST_P(Policy, TheHostWaitsOnlyWhenTheAlternativeIsToFail) {
  const Pool pool(device(), {.limit = 4 * kMiB});
  const Stream stream(device());
  void* block = pool.allocate(4 * kMiB, stream);
  Stall stall(stream);
  pool.deallocate(block, stream);
  const std::jthread releaser([&] {
    EXPECT_TRUE(eventually([&] { return pool.stats().host_waits == 1; }));
    stall.release();
  });
  pool.deallocate(pool.allocate(4 * kMiB));
  EXPECT_FALSE(stall.is_holding());
}

TEST_P(Policy, AStreamFarBehindTheHostStillOrdersEveryFree) {
  const Pool pool(device(), {.limit = 2 * kMiB});
  const ForeignStream foreign(device());
  const Stream bare = Stream::borrow(device(), foreign.handle());
  const Stream other(device());
  Stall stall(bare);
  for (int repeat = 0; repeat < 700; ++repeat) {
    void* block = pool.allocate(2 * kMiB, bare);
    if (repeat % 100 == 99) queue_fill(bare, block, 1, kKiB);
    pool.deallocate(block, bare);
  }
  void* block = pool.allocate(2 * kMiB, other);
  queue_fill(other, block, 2, kKiB);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  bare.synchronize();
  EXPECT_TRUE(holds(other, block, 2, kKiB));
}

TEST_P(Policy, ASmallBlockComesFromAnotherStreamsCacheBeforeItFails) {
  const Pool pool(device(), {.limit = 2 * kMiB});
  const Stream owner(device());
  const Stream other(device());
  std::vector<void*> blocks(512);
  for (void*& block : blocks) block = pool.allocate(4 * kKiB, owner);
  Stall stall(owner);
  queue_fill(owner, blocks[7], 1, 4 * kKiB);
  pool.deallocate(blocks[7], owner);

  EXPECT_EQ(pool.allocate(4 * kKiB, other), blocks[7]);
  queue_fill(other, blocks[7], 2, 4 * kKiB);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  owner.synchronize();
  EXPECT_TRUE(holds(other, blocks[7], 2, 4 * kKiB));
}

TEST_P(Policy, ATinyProgramTakesOneSmallPage) {
  const Pool pool(device());
  pool.deallocate(pool.allocate(100));
  pool.deallocate(pool.allocate(kMiB));
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 2 * kMiB);
}

TEST_P(Policy, TrimKeepsWhatItIsAskedTo) {
  const Pool pool(device());
  pool.deallocate(pool.allocate(14 * kMiB));
  EXPECT_EQ(pool.trim(8 * kMiB), 6 * kMiB);
  EXPECT_EQ(pool.trim(8 * kMiB), 0U);
}

TEST_P(Policy, ASpikeBeforeATrimDoesNotLoosenThePoolAfterIt) {
  const Pool pool(device());
  pool.deallocate(pool.allocate(512 * kMiB));
  device().default_stream().synchronize();
  pool.trim();
  std::vector<void*> blocks(4);
  for (void*& block : blocks) block = pool.allocate(64 * kMiB);
  pool.deallocate(blocks[0]);
  pool.deallocate(blocks[2]);
  device().default_stream().synchronize();
  EXPECT_NE(pool.allocate(128 * kMiB), nullptr);
  EXPECT_EQ(pool.stats().reserved_bytes, 256 * kMiB);
}

TEST_P(Policy, ThePoolLetsGoOfABorrowedStreamsOwner) {
  const Pool pool(device());
  std::weak_ptr<const void> owner;
  {
    const ForeignStream foreign(device());
    owner = foreign.owner();
    const Stream stream = Stream::borrow(device(), foreign.handle(), foreign.owner());
    pool.deallocate(pool.allocate(2 * kMiB, stream), stream);
  }
  EXPECT_TRUE(owner.expired());
  EXPECT_EQ(pool.trim(), 2 * kMiB);
}

TEST_P(Policy, AStreamOfAnotherDeviceIsRefused) {
  if (gpu_count() == 0) GTEST_SKIP() << "no GPU";
  const Pool pool(device());
  const Stream elsewhere(on_gpu() ? Device::cpu() : Device::cuda(0));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return pool.allocate(1, elsewhere); },
                                            {"allocate", "cpu", "cuda:0"}));
}

MEMLANE_TEST_ON(Policy, every_backend());

std::size_t resident_bytes() {
  std::size_t size = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

TEST(CpuPool, TrimLowersTheResidentSize) {
  for (const bool move_pages : {true, false}) {
    const Pool pool(Device::cpu(), {.move_pages = move_pages});
    void* block = pool.allocate(64 * kMiB);
    std::memset(block, 1, 64 * kMiB);
    pool.deallocate(block);
    const std::size_t before = resident_bytes();
    pool.trim();
    EXPECT_LE(resident_bytes() + 60 * kMiB, before);
  }
}

TEST(CpuPool, WorkOnAStreamMayDropThePoolOrRunItDry) {
  const Stream stream(Device::cpu());
  std::optional<Pool> pool(std::in_place, Device::cpu(), PoolOptions{.limit = 2 * kMiB});
  void* block = pool->allocate(2 * kMiB, stream);
  bool refused = false;
  stream.enqueue([&] {
    // The memory is now pending on this very stream, which cannot be waited for from inside.
    pool->deallocate(block, stream);
    refused = throws<OutOfMemory>([&] { return pool->allocate(2 * kMiB); });
    pool.reset();
  });
  stream.synchronize();
  EXPECT_TRUE(refused);
}

TEST(CpuPool, DiesOnAStreamThatAnotherIsWaitingFor) {
  const Stream user(Device::cpu());
  const Stream holder(Device::cpu());
  Stall stall(holder);
  std::uint8_t seen = 0;
  {
    const Pool pool(Device::cpu());
    auto* block = static_cast<std::uint8_t*>(pool.allocate(kKiB, user));
    holder.enqueue([pool] {});
    user.wait(holder.record());
    user.enqueue([&seen, block] { seen = *block = 7; });
    pool.deallocate(block, user);
  }
  stall.release();
  user.synchronize();
  EXPECT_EQ(seen, 7);
}

TEST(CpuPool, LeavesTheDriverAloneInAForkedChild) {
  if (gpu_count() == 0) GTEST_SKIP() << "no GPU";
  const Stream gpu_stream(Device::cuda(0));
  const Pool pool(Device::cpu());
  void* block = pool.allocate(4 * kMiB);
  pool.record_use(block, gpu_stream);
  EXPECT_TRUE(is_clean(run_forked([&] {
    pool.deallocate(block);
    EXPECT_EQ(pool.trim(), 0U);
    pool.deallocate(pool.allocate(4 * kMiB));
    expect_no_violations();
  })));
  pool.deallocate(block);
}

TEST(PoolSettings, ComeFromTheEnvironmentUnlessGiven) {
  const ScopedVariable limit("MEMLANE_LIMIT", "8MiB");
  const ScopedVariable pass_through("MEMLANE_PASS_THROUGH", "1");
  const Pool pool(Device::cpu());
  EXPECT_EQ(pool.limit(), 8 * kMiB);
  void* block = pool.allocate(1000);
  EXPECT_EQ(pool.stats().reserved_bytes, 1000U);
  pool.deallocate(block);
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  EXPECT_EQ(Pool(Device::cpu(), {.limit = kMiB}).limit(), kMiB);
}

TEST(PoolSettings, ABadValueIsNamed) {
  for (const char* name :
       {"MEMLANE_LIMIT", "MEMLANE_SLACK", "MEMLANE_MOVE_PAGES", "MEMLANE_PASS_THROUGH"}) {
    const ScopedVariable variable(name, "plenty");
    EXPECT_TRUE(
        throws<std::invalid_argument>([] { return Pool(Device::cpu()); }, {name, "plenty"}));
  }
  for (const double slack : {-0.1, std::nan("")}) {
    EXPECT_TRUE(throws<std::invalid_argument>([&] { return Pool(Device::cpu(), {.slack = slack}); },
                                              {"slack"}));
  }
}

TEST(PoolSettings, AWideSlackGrowsWhereTheDefaultMoves) {
  for (const bool wide : {false, true}) {
    const Pool pool(Device::cpu(), {.slack = wide ? std::optional(1.0) : std::nullopt});
    void* hole = pool.allocate(20 * kMiB);
    void* wall = pool.allocate(2 * kMiB);
    pool.deallocate(hole);
    pool.deallocate(pool.allocate(22 * kMiB));
    pool.deallocate(wall);
    EXPECT_EQ(pool.stats().page_moves == 0, wide);
  }
}

}  // namespace
}  // namespace memlane::testing
