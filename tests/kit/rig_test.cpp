// The rig must be able to hold a stream and to see a wrong byte, or other tests prove nothing.
#include "kit/rig.hpp"

#include <new>
#include <thread>

#include "kit/chunk.hpp"
#include "kit/faults.hpp"

namespace memlane::testing {
namespace {

using Rig = BackendTest;

constexpr std::size_t kBytes = 5 * kMiB + 3;

TEST_P(Rig, AStallHoldsItsOwnStreamAndNoOther) {
  const Chunk chunk(device(), kBytes);
  const Stream held(device());
  const Stream other(device());
  Stall stall(held);
  queue_fill(held, chunk.data(), 1, kBytes);
  queue_fill(other, chunk.data(), 2, kBytes);
  EXPECT_TRUE(holds(other, chunk.data(), 2, kBytes));
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  EXPECT_FALSE(stall.is_holding());
  EXPECT_TRUE(holds(held, chunk.data(), 1, kBytes));
}

TEST_P(Rig, OneWrongByteIsSeenWhereverItIs) {
  const Chunk chunk(device(), kBytes);
  const Stream stream(device());
  for (const std::size_t wrong : {std::size_t{0}, kBytes / 2, kBytes - 1}) {
    QueuedChecks checks(device());
    queue_fill(stream, chunk.data(), 200, kBytes);
    checks.queue(stream, chunk.data(), 200, kBytes);
    queue_fill(stream, chunk.data() + wrong, 8, 1);
    checks.queue(stream, chunk.data(), 200, kBytes);
    checks.queue(stream, chunk.data(), 200, wrong);
    EXPECT_FALSE(holds(stream, chunk.data(), 200, kBytes));
    EXPECT_EQ(read_back(stream, chunk.data(), kBytes)[wrong], 8);
    EXPECT_EQ(checks.failures(), 1U);
  }
}

MEMLANE_TEST_ON(Rig, every_backend());

TEST(Sweeps, FailEachFormOfNewOnceAndSpareTheTestsOwn) {
  constexpr std::align_val_t kWide{128};
  std::size_t nulls = 0;
  std::size_t throws = 0;
  const auto allocate = [&] {
    for (void* each : {operator new(8, std::nothrow), operator new(8, std::nothrow)}) {
      nulls += each == nullptr ? 1 : 0;
      operator delete(each);
    }
    operator delete(operator new(8));
    operator delete[](operator new[](8));
    operator delete(operator new(8, kWide), kWide);
    const std::runtime_error made_in_the_standard_library("message");
    const Spared spared;
    operator delete(operator new(8));
  };
  EXPECT_EQ(sweep({Failing::allocation}, [&](Trial& each) { throws += !each.attempt(allocate); }),
            6U);
  EXPECT_EQ(nulls, 2U);
  EXPECT_EQ(throws, 4U);
}

TEST(Sweeps, ReachOtherThreadsOnlyIfAsked) {
  const Stream stream(Device::cpu());
  for (const bool on_every_thread : {false, true}) {
    std::size_t nulls = 0;
    Trial({Failing::allocation, true, on_every_thread}, 1).attempt([&] {
      const Spared spared;
      stream.enqueue([&] {
        for (int count = 0; count < 3; ++count) {
          void* block = operator new(8, std::nothrow);
          nulls += block == nullptr ? 1 : 0;
          operator delete(block);
        }
      });
      stream.synchronize();
    });
    EXPECT_EQ(nulls, on_every_thread ? 3U : 0U);
  }
  const auto start = [](Trial& each) { each.attempt([] { std::thread([] {}).join(); }); };
  EXPECT_EQ(sweep({Failing::system_call}, start), 1U);
}

}  // namespace
}  // namespace memlane::testing
