// Loading the driver, and what becomes of its errors.
#include "device/cuda/driver.hpp"

#include "fake_driver/control.hpp"
#include "kit/chunk.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/process.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

using detail::cuda::LoadedDriver;
using detail::cuda::start_driver;

/// The fake driver, with one function replaced or (by null) taken away.
LoadedDriver start_with(std::string_view function, void* replacement) {
  static std::pair<std::string_view, void*> change;
  change = {function, replacement};
  return start_driver([](const char* name, void** address, int version, cuuint64_t flags,
                         CUdriverProcAddressQueryResult* status) {
    const CUresult result = fake::get_proc_address(name, address, version, flags, status);
    if (name == change.first) *address = change.second;
    return result;
  });
}

void expect_obstacle(const LoadedDriver& driver, std::string_view words) {
  EXPECT_EQ(driver.device_count, 0);
  EXPECT_NE(driver.obstacle.find(words), std::string::npos) << driver.obstacle;
}

using DriverLoading = FakeDriverTest;

TEST_F(DriverLoading, FindsTheDevices) {
  const LoadedDriver driver = start_driver(fake::get_proc_address);
  EXPECT_EQ(driver.device_count, fake::kDeviceCount);
  EXPECT_EQ(driver.obstacle, "");
}

TEST_F(DriverLoading, NamesWhicheverFunctionIsMissingAndCallsNothing) {
#define MEMLANE_NAME(name, version) #name,
  for (const char* name : {MEMLANE_DRIVER_FUNCTIONS(MEMLANE_NAME)}) {
    expect_obstacle(start_with(name, nullptr), name);
  }
#undef MEMLANE_NAME
  EXPECT_EQ(fake::calls(), 0U);
}

TEST_F(DriverLoading, SaysWhyTheDriverDidNotStart) {
  fake::fail_call("cuInit", 1, CUDA_ERROR_NO_DEVICE);
  expect_obstacle(start_driver(fake::get_proc_address), "CUDA_ERROR_NO_DEVICE");
  fake::fail_call("cuDeviceGetCount", 1, static_cast<CUresult>(998));
  expect_obstacle(start_driver(fake::get_proc_address), "CUDA error 998");
}

TEST_F(DriverLoading, SaysSoIfThereIsNoGpu) {
  const PFN_cuDeviceGetCount_v2000 count_none = [](int* count) {
    *count = 0;
    return CUDA_SUCCESS;
  };
  expect_obstacle(start_with("cuDeviceGetCount", reinterpret_cast<void*>(count_none)), "no GPU");
}

const Program kDriverDoesNotStart("driver_does_not_start", [] {
  fake::fail_call("cuInit", 1, CUDA_ERROR_NO_DEVICE);
  const bool explained =
      throws<DeviceUnavailable>([] { return Device::cuda(0); }, {"cuda:0", "CUDA_ERROR_NO_DEVICE"});
  return explained && Device::best() == Device::cpu() && Device::all().size() == 1 ? 0 : 1;
});

TEST_F(DriverLoading, LeavesTheCpuIfItFails) {
  const ScopedVariable no_choice("MEMLANE_DEVICE", nullptr);
  EXPECT_TRUE(is_clean(kDriverDoesNotStart.run()));
}

using DriverErrors = FakeDriverTest;

TEST_F(DriverErrors, NameTheCallTheDeviceAndTheCode) {
  fake::fail_call("cuStreamCreate", 1, CUDA_ERROR_NOT_PERMITTED, 2);
  EXPECT_TRUE(throws<DeviceError>([] { return Stream(Device::cuda(1)); },
                                  {"cuStreamCreate", "cuda:1", "CUDA_ERROR_NOT_PERMITTED"}));
  try {
    const Stream stream(Device::cuda(1));
    ADD_FAILURE() << "nothing was thrown";
  } catch (const DeviceError& error) {
    EXPECT_EQ(error.code(), CUDA_ERROR_NOT_PERMITTED);
  }
}

TEST_F(DriverErrors, LeakNothingWhicheverCallFails) {
  const fake::Census before = fake::census();
  const auto held = std::make_shared<int>();
  for (const char* function : {"cuStreamCreate", "cuEventCreate", "cuEventRecord",
                               "cuStreamIsCapturing", "cuStreamWaitEvent", "cuLaunchHostFunc"}) {
    fake::fail_call(function, 1, CUDA_ERROR_UNKNOWN);
    EXPECT_TRUE(throws<DeviceError>(
        [&] {
          const Stream stream(Device::cuda(0));
          stream.wait(stream.record());
          stream.enqueue([held] {});
        },
        {function}));
    EXPECT_EQ(fake::census(), before) << function;
    EXPECT_EQ(held.use_count(), 1);
  }
}

const Program kOutlivesTheDriver("outlives_the_driver", [] {
  const Chunk chunk(Device::cuda(0), kKiB);
  const Stream stream(Device::cuda(0));
  const Event event = stream.record();
  fake::set_deinitialized(true);
  return 0;
});

TEST_F(DriverErrors, AreIgnoredByDestructorsAfterShutdown) {
  EXPECT_TRUE(is_clean(kOutlivesTheDriver.run()));
}

using GpuMemInfo = FakeDriverTest;

TEST_F(GpuMemInfo, IsThatOfTheDeviceAsked) {
  fake::set_capacity(1, kGiB);
  const MemInfo other = Device::cuda(0).mem_info();
  const MemInfo before = Device::cuda(1).mem_info();
  const Chunk chunk(Device::cuda(1), 64 * kMiB);
  EXPECT_EQ(before.total, kGiB);
  EXPECT_EQ(Device::cuda(1).mem_info().free, before.free - 64 * kMiB);
  EXPECT_EQ(Device::cuda(0).mem_info().free, other.free);
}

using CallersThreadState = BackendTest;

TEST_P(CallersThreadState, IsLeftAsItWas) {
  std::vector<CUcontext> contexts = {nullptr, context_of(device()).handle()};
  if (gpu_count() > 1) contexts.push_back(context_of(Device::cuda(1)).handle());
  for (CUcontext mine : contexts) {
    ASSERT_EQ(raw_driver().cuCtxSetCurrent(mine), CUDA_SUCCESS);
    for (const Stream& stream :
         {Stream(device()), device().default_stream(), Stream::per_thread(device())}) {
      const Chunk chunk(device(), kKiB);
      queue_fill(stream, chunk.data(), 1, kKiB);
      stream.wait(stream.record());
      stream.enqueue([] {});
      EXPECT_TRUE(holds(stream, chunk.data(), 1, kKiB));
      EXPECT_GT(device().mem_info().total, 0U);
      EXPECT_THROW(Chunk(device(), std::size_t{1} << 50), OutOfMemory);
    }
    EXPECT_EQ(current_context(), mine);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    raw_driver().cuThreadExchangeStreamCaptureMode(&mode);
    EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  }
  raw_driver().cuCtxSetCurrent(nullptr);
}

TEST_P(CallersThreadState, DecidesTheDeviceOfABareDefaultStream) {
  const Device last = Device::cuda(gpu_count() - 1);
  const Stream bare = NativeStream{nullptr};
  EXPECT_EQ(bare.device(), device());
  const detail::cuda::CurrentScope current(context_of(last));
  EXPECT_EQ(bare.device(), last);
}

MEMLANE_TEST_ON(CallersThreadState, gpu_only());

}  // namespace
}  // namespace memlane::testing
