// Under a green context, the null stream is not the primary context's.
#include <memlane/memlane.hpp>

#include "fake_driver/control.hpp"
#include "integrations/fixture.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class GreenContext : public FakeDriverTest {
 protected:
  static Device gpu() { return Device::cuda(0); }
  /// It is current while the result lives.
  static detail::cuda::CurrentScope enter() { return {context_of(gpu()), fake::green_context(0)}; }
};

TEST_F(GreenContext, ItsStreamsServeAsAnyOthers) {
  const auto green = enter();
  CUstream handle = nullptr;
  ASSERT_EQ(raw_driver().cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  {
    const DeviceMemory buffer(kMiB, gpu(), {.stream = handle, .pool = Pool(gpu())});
    buffer.fill(std::byte{7});
    EXPECT_TRUE(holds(handle, buffer.data(), 7, kMiB));
  }
  raw_driver().cuStreamDestroy(handle);
}

TEST_F(GreenContext, ItsNullStreamIsNotTakenForThePrimaryOnes) {
  const Pool pool(gpu());
  const Stream null(NativeStream{});
  const auto green = enter();
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return pool.allocate(kMiB, null); }, {"null"}));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return Stream::borrow(gpu(), nullptr); }));
  pool.deallocate(pool.allocate(kMiB, gpu().default_stream()));
}

TEST_F(GreenContext, AFrameworksBlockWaitsForItsNullStreamIfThatWasRecorded) {
  const Stream own(gpu());
  const Stream gate(gpu());
  FrameworkAllocator allocator{Pool(gpu())};
  const BlockInfo first = allocator.allocate(6 * kMiB, own.native());
  Stall stall(gate);
  {
    const auto green = enter();
    CUevent opened = nullptr;
    raw_driver().cuEventCreate(&opened, 0);
    raw_driver().cuEventRecord(opened, gate.native());
    raw_driver().cuStreamWaitEvent(nullptr, opened, 0);
    raw_driver().cuEventDestroy(opened);
    raw_driver().cuMemsetD8Async(first.address, 1, first.size, nullptr);
    EXPECT_TRUE(allocator.record_stream(pointer_of(first), {0, nullptr, true}));
  }
  allocator.deallocate(pointer_of(first));
  const BlockInfo second = filled(allocator, own, 2, 6 * kMiB);
  own.synchronize();
  stall.release();
  fake::finish_work();
  EXPECT_TRUE(holds(own, second, 2));
}

}  // namespace
}  // namespace memlane::testing
