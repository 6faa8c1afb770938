// Growing, pausing and resuming while the driver fails or the device is full.
#include <memlane/memlane.hpp>

#include "fake_driver/control.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class PagingFailures : public FakeDriverTest {};

TEST_F(PagingFailures, ChangeNothingAndTheCallCanBeMadeAgain) {
  const Pool pool(Device::cuda(0));
  GrowableMemory cache(6 * kMiB, pool.device(), {.pool = pool});
  cache.view().fill(std::byte{7});
  const auto fail_then_repeat = [&](const char* function, const std::function<void()>& call) {
    const std::size_t before = fake::census().device_bytes;
    fake::fail_call(function, 2, CUDA_ERROR_UNKNOWN);
    EXPECT_TRUE(throws<DeviceError>(call)) << function;
    EXPECT_EQ(fake::census().device_bytes, before);
    call();
  };
  for (const char* function : {"cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
    fail_then_repeat(function, [&] { cache.resize(12 * kMiB); });
    cache.resize(6 * kMiB);
    pool.pause();
    fail_then_repeat(function, [&] { pool.resume(); });
  }
  fail_then_repeat("cuMemcpyAsync", [&] { pool.pause(); });
  fail_then_repeat("cuMemcpyAsync", [&] { pool.resume(); });
  EXPECT_TRUE(holds(cache.stream(), cache.data(), 7, 6 * kMiB));
}

TEST_F(PagingFailures, AFullDeviceRefusesAResumeAndTakesASpill) {
  Device::cuda(0).pool().trim();  // Or a full device would get back what earlier tests left there.
  const Pool pool(Device::cuda(0), {.spill = true});
  const DeviceMemory paused(6 * kMiB, pool.device(), {.pool = pool});
  paused.fill(std::byte{7});
  const std::size_t before = fake::census().device_bytes;
  pool.pause();
  EXPECT_EQ(fake::census().device_bytes, before - 6 * kMiB);
  fake::set_free_memory(0, 2 * kMiB);
  EXPECT_TRUE(throws<OutOfMemory>([&] { pool.resume(); }, {"free 2097152 bytes"}));

  const DeviceMemory spilled(64 * kMiB, pool.device(), {.pool = pool});
  spilled.fill(std::byte{8});
  EXPECT_EQ(pool.stats().spills, 1U);
  fake::set_free_memory(0, 6 * kMiB);
  pool.resume();
  EXPECT_TRUE(holds(paused.stream(), paused.data(), 7, 6 * kMiB));
  EXPECT_TRUE(holds(spilled.stream(), spilled.data<std::byte>() + 63 * kMiB, 8, kMiB));
}

}  // namespace
}  // namespace memlane::testing
