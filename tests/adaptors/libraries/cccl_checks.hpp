// The tests of CcclResource, for a program to compile against its own version of CCCL.
#pragma once

#include <memlane/adaptors/cccl.hpp>

#include <cstdint>

#include "adaptors/stream_order.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {

using OnDevice = ::cuda::mr::device_accessible;
using OnHost = ::cuda::mr::host_accessible;

static_assert(!::cuda::has_property<CcclResource<OnDevice>, OnHost>);
static_assert(!::cuda::has_property<CcclResource<OnHost>, OnDevice>);
#if CCCL_VERSION >= 3001000
static_assert(::cuda::mr::resource_with<CcclResource<OnHost, OnDevice>, OnDevice, OnHost>);
#else
static_assert(::cuda::mr::async_resource_with<CcclResource<OnHost, OnDevice>, OnDevice, OnHost>);
#endif

/// Checks the order of calls through CCCL's type-erased reference.
template <typename Property, typename Resource>
void expect_stream_order_by_reference(Resource& resource) {
#if CCCL_VERSION >= 3001000
  ::cuda::mr::resource_ref<Property> erased(resource);
  expect_stream_order(
      resource.pool().device(),
      [&](const Stream& stream, std::size_t bytes) {
        return erased.allocate(::cuda::stream_ref(stream.native()), bytes, 256);
      },
      [&](const Stream& stream, void* block, std::size_t bytes) {
        erased.deallocate(::cuda::stream_ref(stream.native()), block, bytes, 256);
      });
#else
  ::cuda::mr::async_resource_ref<Property> erased(resource);
  expect_stream_order(
      resource.pool().device(),
      [&](const Stream& stream, std::size_t bytes) {
        return erased.allocate_async(bytes, 256, stream.native());
      },
      [&](const Stream& stream, void* block, std::size_t bytes) {
        erased.deallocate_async(block, bytes, 256, stream.native());
      });
#endif
  EXPECT_EQ(resource.pool().stats().allocations, 3);
  EXPECT_EQ(resource.pool().stats().live_blocks, 0);
}

class Cccl : public BackendTest {};
MEMLANE_TEST_ON(Cccl, gpu_only());

TEST_P(Cccl, OrdersOnTheCallersStream) {
  CcclResource<OnDevice> resource{Pool(device())};
  expect_stream_order_by_reference<OnDevice>(resource);
}

TEST_P(Cccl, BlockingCallsGiveAlignedMemoryUnderBothNames) {
  const CcclResource<OnHost, OnDevice> resource(Pool(device(), {.kind = MemoryKind::pinned}));
  void* spacer = resource.allocate(1);
  for (void* block : {resource.allocate(100, 4096), resource.allocate_sync(100, 4096)}) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 4096, 0);
    std::fill_n(static_cast<char*>(block), 100, 5);
    EXPECT_TRUE(holds(device().default_stream(), block, 5, 100));
    resource.deallocate_sync(block, 100, 4096);
  }
  resource.deallocate(spacer, 1);
  EXPECT_EQ(resource.pool().stats().live_blocks, 0);
}

TEST_P(Cccl, PropertiesAndEqualityFollowThePool) {
  const Pool gpu = device().pool();
  EXPECT_TRUE(CcclResource<OnDevice>(gpu) == CcclResource<OnDevice>(gpu));
  EXPECT_TRUE(CcclResource<OnDevice>(gpu) != CcclResource<OnDevice>(Pool(device())));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return CcclResource<OnHost, OnDevice>(gpu); },
                                            {"CcclResource: the host cannot touch"}));
  EXPECT_TRUE(
      throws<std::invalid_argument>([] { return CcclResource<OnDevice>(Device::cpu().pool()); },
                                    {"CcclResource: a GPU cannot touch"}));
}

}  // namespace memlane::testing
