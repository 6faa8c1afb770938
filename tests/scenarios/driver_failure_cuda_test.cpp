// A driver that fails in the middle of the pool's work.
#include <cstdlib>

#include <memlane/device_memory.hpp>
#include <memlane/error.hpp>

#include "fake_driver/control.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/process.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kUnit = 4 * kMiB;
constexpr std::size_t kRequest = 3 * kUnit;

/// Live blocks filled with 1, and whatever else makes `kRequest` take the path to be tested.
using Arrange = std::vector<void*> (*)(const Pool&, const Stream&);

std::vector<void*> arrange_nothing(const Pool& /*pool*/, const Stream& /*stream*/) { return {}; }

std::vector<void*> arrange_growth(const Pool& pool, const Stream& stream) {
  return {filled_block(pool, stream, 1, kUnit)};
}

/// A full pool whose free memory is in holes of one unit.
std::vector<void*> arrange_move(const Pool& pool, const Stream& stream) {
  pool.set_limit(2 * kRequest);
  const std::vector<void*> blocks = exhaust(pool, stream, 1, kUnit);
  for (std::size_t index = 0; index < blocks.size(); index += 2) {
    pool.deallocate(blocks[index], stream);
  }
  return {blocks.at(1), blocks.at(3), blocks.at(5)};
}

/// The calls that put the thread's context and capture mode back can be the ones that fail.
void restore_thread() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  raw_driver().cuThreadExchangeStreamCaptureMode(&mode);
  raw_driver().cuCtxSetCurrent(nullptr);
}

class FailingDriver : public Scenario {
 protected:
  void SetUp() override {
    if (!on_fake_driver()) GTEST_SKIP() << "needs the fake driver";
  }

  /// Makes the request while the `k`-th call of `function` fails. False if there was no such call.
  static bool try_with_failure(Arrange arrange, const std::string& function, std::size_t k,
                               CUresult result) {
    SCOPED_TRACE(::testing::Message() << "call " << k << " of " << function << " gives " << result);
    const fake::Census outside = fake::census();
    bool failed = false;
    {
      const Pool pool = new_pool();
      const SortedStream first = new_stream();
      const SortedStream second = new_stream();
      const std::vector<void*> live = arrange(pool, first);
      const PoolStats before = pool.stats();

      void* block = nullptr;
      fake::fail_call(function, k, result);
      try {
        block = pool.allocate(kRequest, second);
      } catch (const OutOfMemory&) {
        EXPECT_EQ(result, CUDA_ERROR_OUT_OF_MEMORY);
      } catch (const DeviceError& error) {
        EXPECT_EQ(error.code(), result);
      }
      failed = fake::stop_failing();
      restore_thread();
      if (block == nullptr) {
        EXPECT_EQ(pool.stats().live_bytes, before.live_bytes);
        EXPECT_EQ(pool.stats().live_blocks, before.live_blocks);
        EXPECT_LE(pool.stats().reserved_bytes, before.reserved_bytes);
        block = pool.allocate(kRequest, second);
      }
      const fake::Census now = fake::census();
      EXPECT_EQ(pool.stats().reserved_bytes,
                now.device_bytes + now.host_bytes - outside.device_bytes - outside.host_bytes);

      queue_fill(second, block, 2, kRequest);
      // Reading the bytes back in each of the thousands of trials is too slow under a sanitizer.
      QueuedChecks checks(device());
      second->synchronize();
      first->synchronize();
      checks.queue(first, block, 2, kRequest);
      for (void* old : live) checks.queue(first, old, 1, kUnit);
      first->synchronize();
      EXPECT_EQ(checks.failures(), 0U);
    }
    EXPECT_EQ(fake::census(), outside);
    EXPECT_EQ(fake::take_violations(), std::vector<std::string>());
    return failed;
  }

  static void fail_each_call(Arrange arrange) {
    try_with_failure(arrange, "cuInit", 1, CUDA_ERROR_UNKNOWN);
    std::size_t failures = 0;
    for (const auto& [function, count] : fake::calls_by_function()) {
      for (const CUresult result : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN}) {
        for (std::size_t k = 1; !HasFailure() && try_with_failure(arrange, function, k, result);
             ++k) {
          ++failures;
        }
      }
    }
    EXPECT_GT(failures, 0U);
  }
};

TEST_P(FailingDriver, AnyCallOfTheFirstRequestCanFail) { fail_each_call(arrange_nothing); }

TEST_P(FailingDriver, AnyCallOfAGrowthCanFail) { fail_each_call(arrange_growth); }

TEST_P(FailingDriver, AnyCallOfAPageMoveCanFail) {
  if (GetParam().pool != PoolSort::gpu_pages) GTEST_SKIP() << "chunks do not move";
  fail_each_call(arrange_move);
}

TEST_P(FailingDriver, ADeviceThatFillsUpHalfWayGetsItsMemoryBack) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  void* live = filled_block(pool, stream, 1, kUnit);
  const fake::Census before = fake::census();
  fake::set_free_memory(0, 5 * kUnit);
  EXPECT_THROW(static_cast<void>(pool.allocate(before.device_bytes + 5 * kUnit, stream)),
               OutOfMemory);
  fake::fail_call(GetParam().pool == PoolSort::gpu_pages ? "cuMemCreate" : "cuMemAlloc",
                  GetParam().pool == PoolSort::gpu_pages ? 3 : 1, CUDA_ERROR_OUT_OF_MEMORY,
                  fake::kForever);
  EXPECT_THROW(static_cast<void>(pool.allocate(kRequest, stream)), OutOfMemory);
  EXPECT_TRUE(fake::stop_failing());
  EXPECT_LE(fake::census().device_bytes, before.device_bytes);
  EXPECT_TRUE(holds(stream, filled_block(pool, stream, 2, kRequest), 2, kRequest));
  EXPECT_TRUE(holds(stream, live, 1, kUnit));
}

MEMLANE_SCENARIO_IN(FailingDriver,
                    (std::vector<Setting>{{PoolSort::gpu_pages, StreamSort::owned},
                                          {PoolSort::gpu_pages, StreamSort::bare},
                                          {PoolSort::gpu_chunks, StreamSort::owned},
                                          {PoolSort::gpu_chunks, StreamSort::bare}}));

const Program kDriverGoesFirst("driver_goes_first", [] {
  static std::vector<DeviceMemory> buffers;
  std::atexit([] { fake::set_deinitialized(true); });
  const Device gpu = Device::cuda(0);
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    for (const Stream& stream : {Stream(), Stream(gpu), Stream::per_thread(gpu)}) {
      buffers.emplace_back(bytes, gpu, BufferOptions{.stream = stream});
      buffers.emplace_back(bytes, gpu, BufferOptions{.stream = stream, .pool = Pool(gpu)});
    }
  }
  return 0;
});

using DriverShutdown = FakeDriverTest;

TEST_F(DriverShutdown, BeforeTheLastBuffersAreFreedIsSilent) {
  EXPECT_TRUE(is_clean(kDriverGoesFirst.run()));
}

}  // namespace
}  // namespace memlane::testing
