// Calls for one GPU while another is current.
#include <memlane/device_memory.hpp>

#include "kit/cuda/raw_driver.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

using detail::cuda::CurrentScope;

class TwoGpus : public ::testing::Test {
 protected:
  void SetUp() override {
    if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  }
};

TEST_F(TwoGpus, EachHaveTheirOwnPerThreadStream) {
  const std::array pools = {Pool(Device::cuda(0)), Pool(Device::cuda(1))};
  std::uint8_t tag = 0;
  for (const bool bare : {false, true, false}) {
    for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
      for (const Pool& pool : pools) {
        // The handle means another stream in the context that is current.
        const CurrentScope current(context_of(Device::cuda(1 - pool.device().index())));
        const Stream own = Stream::per_thread(pool.device());
        const Stream given = bare ? Stream(own.native()) : own;
        void* block = pool.allocate(bytes, given);
        queue_fill(own, block, ++tag, bytes);
        EXPECT_TRUE(holds(own, block, tag, bytes));
        pool.deallocate(block, given);
      }
    }
  }
  for (const Pool& pool : pools) {
    pool.trim();
    EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  }
}

TEST_F(TwoGpus, ATrimFollowsThePoolsDeviceAndNotTheCurrentOne) {
  const Device second = Device::cuda(1);
  const Stream stream = second.default_stream();
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    const Pool pool(second);
    QueuedChecks checks(second);
    DeviceMemory buffer(bytes, second, {.pool = pool});
    Stall stall(stream);
    queue_fill(stream, buffer.data(), 1, bytes);
    checks.queue(stream, buffer.data(), 1, bytes);

    const CurrentScope current(context_of(Device::cuda(0)));
    buffer.reset();
    pool.trim();
    EXPECT_TRUE(stall.is_holding());
    EXPECT_GE(pool.stats().reserved_bytes, bytes);
    stall.release();
    stream.synchronize();
    pool.trim();
    EXPECT_EQ(checks.failures(), 0U);
    EXPECT_EQ(pool.stats().reserved_bytes, 0U);
    EXPECT_EQ(current_context(), context_of(Device::cuda(0)).handle());
  }
}

}  // namespace
}  // namespace memlane::testing
