#include <memlane/error.hpp>

#include "kit/process.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

TEST(CpuAfterFork, StreamsWorkAndPendingWorkStaysWithTheParent) {
  const Stream stream(Device::cpu());
  int inherited = 0;
  Stall stall(stream);
  stream.enqueue([&] { ++inherited; });
  const Event pending = stream.record();
  EXPECT_TRUE(is_clean(run_forked([&] {
    EXPECT_TRUE(pending.ready());
    for (const Stream& usable : {stream, Stream(Device::cpu()), Device::cpu().default_stream()}) {
      bool ran = false;
      usable.enqueue([&] { ran = true; });
      usable.synchronize();
      EXPECT_TRUE(ran);
    }
    EXPECT_EQ(inherited, 0);
  })));
  stall.release();
  stream.synchronize();
  EXPECT_EQ(inherited, 1);
}

using GpuAfterFork = BackendTest;

TEST_P(GpuAfterFork, IsRefusedWithTheReasonAndItsHandlesCanBeDropped) {
  const Device gpu = device();
  Stream stream(gpu);
  Event event = stream.record();
  EXPECT_TRUE(is_clean(run_forked([&] {
    const ScopedVariable no_choice("MEMLANE_DEVICE", nullptr);
    using Error = DeviceUnavailable;
    EXPECT_TRUE(throws<Error>([] { return Device::cuda(0); }, {"forked"}));
    EXPECT_TRUE(throws<Error>([&] { return gpu.mem_info(); }, {"forked", "cuda:0"}));
    EXPECT_TRUE(throws<Error>([&] { return Stream(gpu); }, {"forked"}));
    EXPECT_TRUE(throws<Error>([&] { stream.synchronize(); }, {"forked"}));
    EXPECT_TRUE(throws<Error>([&] { Stream(stream.native()).synchronize(); }, {"forked"}));
    EXPECT_TRUE(throws<Error>([&] { return event.ready(); }, {"forked"}));
    EXPECT_EQ(Device::best(), Device::cpu());
    stream = {};
    event = {};
  })));
  stream.synchronize();
  EXPECT_TRUE(event.ready());
}

MEMLANE_TEST_ON(GpuAfterFork, gpu_only());

const Program kForksBeforeCuda("forks_before_cuda", [] {
  Stream(Device::cpu()).synchronize();
  return run_forked([] { Stream(Device::cuda(0)).synchronize(); }).status;
});

using GpuBeforeFork = BackendTest;

TEST_P(GpuBeforeFork, IsNotStartedByUsingTheCpu) { EXPECT_TRUE(is_clean(kForksBeforeCuda.run())); }

MEMLANE_TEST_ON(GpuBeforeFork, gpu_only());

}  // namespace
}  // namespace memlane::testing
