// GPUs and drivers that differ from a data centre's, and GPUs that run out of addresses.
#include <memlane/detail/peers.hpp>
#include <memlane/memlane.hpp>

#include "fake_driver/control.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/process.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class UnusualGpus : public FakeDriverTest {};

bool keeps_bytes(const Pool& pool, std::size_t bytes) {
  DeviceMemory buffer(bytes, pool.device(), {.pool = pool});
  buffer.fill(std::byte{7});
  return holds(buffer.stream(), buffer.data<std::byte>() + bytes - kMiB, 7, kMiB);
}

// What a device's pages can have is found out once in a process.
const Program kRdmaThatFails("rdma_that_fails", [] {
  fake::set_rdma_works(false);
  const Pool pool(Device::cuda(0));
  // A full device proves nothing about RDMA.
  fake::set_free_memory(0, 0);
  if (!throws<OutOfMemory>([&] { return pool.allocate(kMiB); })) return 1;
  fake::set_free_memory(0, kGiB);
  if (!keeps_bytes(pool, 5 * kMiB)) return 2;
  if (!eventually([&] { return pool.trim(), pool.stats().reserved_bytes == 0; })) return 3;
  return fake::census().pages + fake::census().reservations == 0 ? 0 : 4;
});

const Program kRdmaThatWorks("rdma_that_works", [] {
  const Pool pool(Device::cuda(0));
  if (!keeps_bytes(pool, kMiB)) return 1;
  // Only a page that has RDMA is refused now.
  fake::set_rdma_works(false);
  return throws<DeviceError>([&] { return pool.allocate(8 * kMiB); }, {"cuMemSetAccess"}) ? 0 : 2;
});

TEST_F(UnusualGpus, PagesHaveRdmaOnlyIfItWorks) {
  EXPECT_TRUE(is_clean(kRdmaThatFails.run()));
  EXPECT_TRUE(is_clean(kRdmaThatWorks.run()));
}

TEST_F(UnusualGpus, AnIntegratedOneGivesMoreThanItsDriverCallsFree) {
  fake::set_integrated(fake::kDefaultCapacity - 64 * kMiB);
  const Device gpu = Device::cuda(0);
  EXPECT_GT(gpu.mem_info().free, 64 * kMiB);
  EXPECT_TRUE(keeps_bytes(Pool(gpu), 2 * kGiB));
  EXPECT_EQ(GrowableMemory(2 * kGiB, gpu, {.pool = Pool(gpu)}).size_bytes(), 2 * kGiB);
}

TEST_F(UnusualGpus, ThoseThatAreNoPeersNeedPlainAllocationsForPlainCopies) {
  EXPECT_TRUE(detail::are_all_gpus_peers());
  fake::set_connected(false);
  EXPECT_FALSE(detail::are_all_gpus_peers());
  const Device first = Device::cuda(0);
  const Device second = Device::cuda(1);
  EXPECT_FALSE(first.enable_peer_access(second));

  DeviceMemory from(kMiB, first, {.pool = Pool(first, {.move_pages = false})});
  const DeviceMemory to(kMiB, second, {.pool = Pool(second, {.move_pages = false})});
  from.fill(std::byte{6});
  const Stream stream(second);
  EXPECT_EQ(
      raw_driver().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to.data()),
                                 reinterpret_cast<CUdeviceptr>(from.data()), kMiB, stream.native()),
      CUDA_SUCCESS);
  EXPECT_TRUE(holds(stream, to.data(), 6, kMiB));
}

TEST_F(UnusualGpus, ALargeOneHasAddressesForTenThousandGrowables) {
  fake::set_capacity(0, 140 * kGiB);
  const Pool pool(Device::cuda(0));
  std::vector<GrowableMemory> buffers;
  while (buffers.size() < 10'000) {
    buffers.emplace_back(4 * kKiB, pool.device(), GrowableOptions{.pool = pool});
  }
  EXPECT_EQ(buffers[200].max_bytes(), 140 * kGiB);
  EXPECT_GE(buffers.back().max_bytes(), kGiB);
  EXPECT_TRUE(keeps_bytes(pool, kGiB));
}

TEST_F(UnusualGpus, RunningOutOfAddressesIsNotBlamedOnMemory) {
  const Pool pool(Device::cuda(0));
  fake::fail_call("cuMemAddressReserve", 1, CUDA_ERROR_OUT_OF_MEMORY, fake::kForever);
  EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(kMiB); }, {"out of addresses"}));
  EXPECT_TRUE(throws<OutOfMemory>([&] { return GrowableMemory(1, pool.device(), {.pool = pool}); },
                                  {"out of addresses"}));
  fake::stop_failing();
  EXPECT_TRUE(keeps_bytes(pool, kMiB));
}

}  // namespace
}  // namespace memlane::testing
