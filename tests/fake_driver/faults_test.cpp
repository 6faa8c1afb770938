// The fake must catch the mistakes that it is there to catch.
#include <thread>

#include "fake_driver/control.hpp"
#include "kit/chunk.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

using fake::kGranularity;

/// One page, and two slots of addresses for it.
class FakeDriver : public FakeDriverTest {
 protected:
  void SetUp() override {
    FakeDriverTest::SetUp();
    if (IsSkipped()) return;
    start_ = source().reserve(2 * kGranularity, kGranularity);
    page_ = source().create_page(kGranularity);
  }

  void TearDown() override {
    if (IsSkipped()) return;
    source().release_page(page_);
    source().unreserve(start_, 2 * kGranularity);
  }

  static detail::MemorySource& source() {
    return detail::Access::backend(Device::cuda(0)).memory(MemoryKind::device);
  }

  [[nodiscard]] void* at(std::size_t offset) const {
    return reinterpret_cast<void*>(start_ + offset);
  }

  detail::Address start_ = 0;
  detail::PageHandle page_ = 0;
};

TEST_F(FakeDriver, SeesAnUnmapUnderQueuedWorkAndThenFaultsForGood) {
  const Stream stream(Device::cuda(0));
  source().map(start_, kGranularity, page_);
  Stall stall(stream);
  queue_fill(stream, at(100), 1, 1);
  EXPECT_TRUE(source().unmap(start_, kGranularity));
  EXPECT_EQ(fake::take_violations().size(), 1U);
  stall.release();
  EXPECT_TRUE(throws<DeviceError>([&] { stream.synchronize(); }, {"ILLEGAL_ADDRESS"}));
  EXPECT_THROW(Device::cuda(0).default_stream().synchronize(), DeviceError);
  EXPECT_NO_THROW(Device::cuda(1).default_stream().synchronize());
  EXPECT_EQ(fake::take_violations().size(), 1U);
}

TEST_F(FakeDriver, FaultsOnAPageWithoutAccess) {
  ASSERT_EQ(raw_driver().cuMemMap(start_, kGranularity, 0, page_, 0), CUDA_SUCCESS);
  const Stream stream(Device::cuda(0));
  queue_fill(stream, at(0), 1, 1);
  EXPECT_THROW(stream.synchronize(), DeviceError);
  EXPECT_EQ(fake::take_violations().size(), 1U);
  EXPECT_TRUE(source().unmap(start_, kGranularity));
}

TEST_F(FakeDriver, RefusesAnOffsetAnOverlapAndPartOfAMapping) {
  const detail::PageHandle large = source().create_page(2 * kGranularity);
  EXPECT_EQ(raw_driver().cuMemMap(start_, kGranularity, kGranularity, large, 0),
            CUDA_ERROR_NOT_SUPPORTED);
  source().map(start_, 2 * kGranularity, large);
  EXPECT_THROW(source().map(start_ + kGranularity, kGranularity, page_), DeviceError);
  EXPECT_FALSE(source().unmap(start_, kGranularity));
  EXPECT_EQ(fake::take_violations().size(), 3U);

  const std::size_t held = fake::census().device_bytes;
  source().release_page(large);
  EXPECT_EQ(fake::census().device_bytes, held);
  EXPECT_TRUE(source().unmap(start_, 2 * kGranularity));
  EXPECT_EQ(fake::census().device_bytes, held - 2 * kGranularity);
}

TEST_F(FakeDriver, KnowsThatTwoAddressesAreOneByte) {
  EXPECT_FALSE(fake::physical_identity(at(5)).has_value());
  source().map(start_, kGranularity, page_);
  source().map(start_ + kGranularity, kGranularity, page_);
  EXPECT_EQ(fake::physical_identity(at(5)), (fake::Extent{page_, 5, 1}));
  EXPECT_EQ(fake::physical_extents(at(kGranularity - 1), 3),
            (std::vector<fake::Extent>{{page_, kGranularity - 1, 1}, {page_, 0, 2}}));
  EXPECT_TRUE(source().unmap(start_, 2 * kGranularity));
}

TEST_F(FakeDriver, RecyclesAStreamsHandleAndSeesUseOfADeadOne) {
  CUstream dead = ForeignStream(Device::cuda(0)).handle();
  EXPECT_EQ(raw_driver().cuStreamSynchronize(dead), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(fake::take_violations().size(), 1U);
  EXPECT_EQ(ForeignStream(Device::cuda(0)).handle(), dead);
}

TEST_F(FakeDriver, RunsUnorderedWorkNewestFirstAndWaitsForItBeforeAFree) {
  const Stream first(Device::cuda(0));
  const Stream second(Device::cuda(0));
  const Chunk result(Device::cuda(0), 1, MemoryKind::pinned);
  {
    const Chunk freed(Device::cuda(0), 1);
    const Stream gate(Device::cuda(0));
    const Stall stall(gate);
    first.wait(gate.record());
    second.wait(gate.record());
    queue_fill(first, result.data(), 1, 1);
    queue_fill(second, result.data(), 2, 1);
  }
  EXPECT_EQ(*result.data(), 1);
}

TEST_F(FakeDriver, FailsTheCallThatItIsToldTo) {
  fake::fail_call("cuMemAlloc", 2);
  const Chunk first(Device::cuda(0), 1);
  EXPECT_THROW(Chunk(Device::cuda(0), 1), OutOfMemory);
  const Chunk third(Device::cuda(0), 1);
  EXPECT_TRUE(fake::stop_failing());
  EXPECT_EQ(fake::calls("cuMemAlloc"), 3U);
}

TEST_F(FakeDriver, FaultsOnDemandAndWakesThoseWhoWait) {
  const Stream stream(Device::cuda(0));
  const Stall stall(stream);
  const Event event = stream.record();
  std::thread waiter([&] { EXPECT_THROW(event.synchronize(), DeviceError); });
  EXPECT_TRUE(eventually([] { return fake::calls("cuEventSynchronize") > 0; }));
  fake::fault(0);
  waiter.join();
  EXPECT_TRUE(stall.is_holding());
  EXPECT_THROW(static_cast<void>(event.ready()), DeviceError);
  EXPECT_THROW(stream.synchronize(), DeviceError);
}

TEST_F(FakeDriver, FaultsAKernelOnMemoryThatItsGpuCannotReach) {
  const detail::Kernels* kernels = gpu_of(Device::cuda(0)).kernels();
  if (kernels == nullptr) GTEST_SKIP() << "needs a build with kernels";
  const Stream stream(Device::cuda(0));
  const Chunk peer(Device::cuda(1), 1);
  std::uint8_t pageable = 0;
  const auto faults = [&](void* pointer) {
    kernels->fill({reinterpret_cast<detail::Address>(pointer), 1, {}}, stream.native());
    fake::finish_work();
    const bool faulted = !fake::take_violations().empty();
    fake::reset();
    return faulted;
  };
  EXPECT_TRUE(faults(&pageable));
  EXPECT_TRUE(faults(at(0)));
  EXPECT_TRUE(faults(peer.data()));
  fake::set_peer_access(true);
  EXPECT_FALSE(faults(peer.data()));
}

TEST_F(FakeDriver, CanLoseItsVirtualMemoryAndItsRoom) {
  fake::set_free_memory(0, kGranularity - 1);
  EXPECT_THROW(static_cast<void>(source().create_page(kGranularity)), OutOfMemory);
  fake::set_virtual_memory(false);
  EXPECT_FALSE(source().traits().virtual_memory);
  EXPECT_THROW(static_cast<void>(source().reserve(kGranularity, kGranularity)), DeviceError);
}

}  // namespace
}  // namespace memlane::testing
