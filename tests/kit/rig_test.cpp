// The rig must be able to hold a stream and to see a wrong byte, or other tests prove nothing.
#include "kit/rig.hpp"

#include "kit/chunk.hpp"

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

}  // namespace
}  // namespace memlane::testing
