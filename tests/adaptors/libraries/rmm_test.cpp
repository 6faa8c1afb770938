// RmmResource and CcclResource against one release of RMM and the CCCL that comes with it.
#include <memlane/adaptors/rmm.hpp>

#include <rmm/device_buffer.hpp>
#if __has_include(<rmm/mr/per_device_resource.hpp>)
#include <rmm/mr/per_device_resource.hpp>
#else
#include <rmm/mr/device/per_device_resource.hpp>
#endif
#include <rmm/version_config.hpp>

#include <vector>

#include "adaptors/libraries/cccl_checks.hpp"
#include "adaptors/libraries/real_gpu.hpp"

namespace memlane::testing {
namespace {

void* allocate_through_rmm(rmm::device_async_resource_ref resource, std::size_t bytes) {
#if CCCL_VERSION >= 3001000
  return resource.allocate_sync(bytes, 256);
#else
  return resource.allocate(bytes, 256);
#endif
}

class Rmm : public BackendTest {};
MEMLANE_TEST_ON(Rmm, gpu_only());

TEST_P(Rmm, OrdersOnTheCallersStream) {
  RmmResource resource{Pool(device())};
  expect_stream_order_by_reference<OnDevice>(resource);
}

TEST_P(Rmm, KeepsRmmsConventions) {
  RmmResource resource(Pool(device(), {.limit = 64 * kMiB}));
  EXPECT_EQ(allocate_through_rmm(resource, 0), nullptr);
  EXPECT_TRUE(
      throws<rmm::out_of_memory>([&] { return allocate_through_rmm(resource, kGiB); }, {"cuda:0"}));
  EXPECT_TRUE(resource.pool().owns(allocate_through_rmm(resource, kMiB)));

  EXPECT_TRUE(resource == RmmResource(resource.pool()));
  EXPECT_FALSE(resource == RmmResource(device().pool()));
  EXPECT_TRUE(throws<std::invalid_argument>([] { return RmmResource(Device::cpu().pool()); },
                                            {"RmmResource: a GPU cannot touch"}));
}

using RmmOnGpu = RealGpuTest;

TEST_F(RmmOnGpu, BuffersComeFromTheCurrentResource) {
  const Pool pool = Device::cuda().pool();
  const std::size_t before = pool.stats().live_blocks;
  static RmmResource resource;
#if RMM_VERSION_MAJOR * 100 + RMM_VERSION_MINOR >= 2606
  rmm::mr::set_current_device_resource(resource);
#else
  rmm::mr::set_current_device_resource(&resource);
#endif
  const Stream stream(pool.device());
  const std::vector<std::uint8_t> sevens(kMiB, 7);
  {
    rmm::device_buffer buffer(sevens.data(), kMiB, ::cuda::stream_ref(stream.native()));
    buffer.resize(3 * kMiB, ::cuda::stream_ref(stream.native()));
    EXPECT_TRUE(pool.owns(buffer.data()));
    EXPECT_TRUE(holds(stream, buffer.data(), 7, kMiB));
  }
  EXPECT_EQ(pool.stats().live_blocks, before);
}

}  // namespace
}  // namespace memlane::testing
