// The rig must be able to hold a stream and to see a wrong byte, or other tests prove nothing.
#include "kit/rig.hpp"

#include "device/access.hpp"

namespace memlane::testing {
namespace {

class Rig : public BackendTest {
 protected:
  static constexpr std::size_t kBytes = 5 * kMiB + 3;

  void SetUp() override {
    BackendTest::SetUp();
    if (!IsSkipped()) data_ = reinterpret_cast<std::uint8_t*>(source().allocate_chunk(kBytes));
  }

  void TearDown() override {
    if (data_ != nullptr) source().free_chunk(reinterpret_cast<detail::Address>(data_), kBytes);
    BackendTest::TearDown();
  }

  static detail::MemorySource& source() { return detail::Access::backend(device()).memory(kind()); }

  std::uint8_t* data_ = nullptr;
};

TEST_P(Rig, AStallHoldsItsOwnStreamAndNoOther) {
  const Stream held(device());
  const Stream other(device());
  Stall stall(held);
  queue_fill(held, data_, 1, kBytes);
  queue_fill(other, data_, 2, kBytes);
  EXPECT_TRUE(holds(other, data_, 2, kBytes));
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  EXPECT_FALSE(stall.is_holding());
  EXPECT_TRUE(holds(held, data_, 1, kBytes));
}

TEST_P(Rig, OneWrongByteIsSeenWhereverItIs) {
  const Stream stream(device());
  for (const std::size_t wrong : {std::size_t{0}, kBytes / 2, kBytes - 1}) {
    QueuedChecks checks(device());
    queue_fill(stream, data_, 200, kBytes);
    checks.queue(stream, data_, 200, kBytes);
    queue_fill(stream, data_ + wrong, 8, 1);
    checks.queue(stream, data_, 200, kBytes);
    checks.queue(stream, data_, 200, wrong);
    EXPECT_FALSE(holds(stream, data_, 200, kBytes));
    EXPECT_EQ(read_back(stream, data_, kBytes)[wrong], 8);
    EXPECT_EQ(checks.failures(), 1U);
  }
}

MEMLANE_TEST_ON(Rig, every_backend());

}  // namespace
}  // namespace memlane::testing
