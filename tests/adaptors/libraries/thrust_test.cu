// Thrust's CUDA system, CUB and the toolkit's CCCL, under nvcc.
#include <memlane/adaptors/thrust.hpp>

#include <thrust/device_vector.h>
#include <thrust/memory.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <cub/device/device_reduce.cuh>

#include <memlane/adaptors/cub.hpp>
#include <memlane/error.hpp>

#include "adaptors/libraries/cccl_checks.hpp"
#include "adaptors/libraries/real_gpu.hpp"
#include "adaptors/stream_order.hpp"

namespace memlane::testing {
namespace {

using Vector = thrust::device_vector<int, ThrustAllocator<int>>;
using ThrustOnGpu = RealGpuTest;

constexpr int kCount = 1 << 20;

TEST_F(ThrustOnGpu, VectorsKeepTheirPoolAsTheyGrowAndMove) {
  const Pool pool(Device::cuda());
  Vector numbers(10, 7, ThrustAllocator<int>(pool));
  numbers.resize(kCount, 8);
  Vector other(5);
  EXPECT_TRUE(Device::cuda().pool().owns(other.data().get()));
  other = std::move(numbers);
  EXPECT_TRUE(pool.owns(other.data().get()));
  EXPECT_EQ(int{other[9]}, 7);
  EXPECT_EQ(int{other.back()}, 8);
  other = Vector();
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST_F(ThrustOnGpu, PoliciesOrderTemporaryStorageOnTheirStream) {
  const Pool pool(Device::cuda());
  const Stream stream(Device::cuda());
  Vector ones(kCount, 1);
  int* first = ones.data().get();
  EXPECT_EQ(thrust::reduce(thrust_policy(pool, stream), first, first + kCount), kCount);
  EXPECT_GT(pool.stats().allocations, 0);

  // The first launch of a kernel may wait for the whole device, so it comes before the stall.
  Vector sums(kCount);
  const auto scan = [&] {
    thrust::inclusive_scan(thrust_policy_nosync(pool, stream), first, first + kCount,
                           sums.data().get());
  };
  scan();
  Stall stall(stream);
  queue_fill(stream, sums.data().get(), 0, kCount * sizeof(int));
  scan();
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  stream.synchronize();
  EXPECT_EQ(int{sums.back()}, kCount);
  EXPECT_EQ(pool.stats().live_blocks, 0);

  const Pool empty(Device::cuda(), {.limit = 0});
  EXPECT_THROW(thrust::reduce(thrust_policy(empty), first, first + kCount), OutOfMemory);
}

TEST_F(ThrustOnGpu, TemporaryStorageGoesWithAPolicyToAnotherStream) {
  const Pool pool(Device::cuda());
  const auto policy = thrust_policy_nosync(pool, Stream(Device::cuda()));
  expect_stream_order(
      Device::cuda(),
      [&](const Stream& stream, std::size_t bytes) -> void* {
        const auto count = static_cast<std::ptrdiff_t>(bytes);
        return thrust::get_temporary_buffer<char>(policy.on(stream.native()), count).first.get();
      },
      [&](const Stream& stream, void* block, std::size_t bytes) {
        thrust::return_temporary_buffer(policy.on(stream.native()), static_cast<char*>(block),
                                        static_cast<std::ptrdiff_t>(bytes));
      });
}

TEST_F(ThrustOnGpu, CubTakesItsStorageFromThePool) {
  const Pool pool(Device::cuda());
  const Stream stream(Device::cuda());
  Vector threes(kCount, 3);
  Vector sum(1);
  const auto add_up = [&](void* storage, std::size_t& bytes) {
    return cub::DeviceReduce::Sum(storage, bytes, threes.data().get(), sum.data().get(), kCount,
                                  stream.native());
  };
  EXPECT_EQ(with_cub_storage(pool, stream, add_up), cudaSuccess);
  stream.synchronize();
  EXPECT_EQ(int{sum[0]}, 3 * kCount);
  EXPECT_EQ(pool.stats().allocations, 1);
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST(ThrustWithCuda, RefusesMemoryThatAGpuCannotTouch) {
  const Pool pool = Device::cpu().pool();
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return ThrustAllocator<int>(pool); },
                                            {"ThrustAllocator: a GPU cannot touch"}));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return thrust_policy(pool); },
                                            {"thrust_policy: a GPU cannot touch"}));
}

}  // namespace
}  // namespace memlane::testing
