// Thrust with the CPU as its device system.
#include <memlane/adaptors/thrust.hpp>

#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include <memlane/adaptors/allocator.hpp>

#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

using Vector = thrust::device_vector<int, ThrustAllocator<int>>;

TEST(ThrustOnTheHost, VectorsKeepTheirPoolAsTheyGrowAndMove) {
  const Pool pool(Device::cpu());
  Vector numbers(10, 7, ThrustAllocator<int>(pool));
  numbers.resize(1000, 8);
  Vector other(5);
  EXPECT_TRUE(Device::cpu().pool().owns(other.data().get()));
  other = std::move(numbers);
  EXPECT_TRUE(pool.owns(other.data().get()));
  EXPECT_EQ(std::accumulate(other.data().get(), other.data().get() + 1000, 0), 10 * 7 + 990 * 8);
  other = Vector();
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST(ThrustOnTheHost, AVectorIsFreedBehindTheWorkOnItsStream) {
  const Pool pool(Device::cpu());
  const Stream stream(Device::cpu());
  const ThrustAllocator<int> allocator(pool, stream);
  Stall stall(stream);
  queue_fill(stream, Vector(kMiB, allocator).data().get(), 1, kMiB * sizeof(int));
  const Vector zeros(kMiB, allocator);
  stall.release();
  EXPECT_TRUE(holds(stream, zeros.data().get(), 0, kMiB * sizeof(int)));
}

TEST(ThrustOnTheHost, AlgorithmsTakeTemporaryStorageFromThePool) {
  const Pool pool(Device::cpu());
  std::vector<int> numbers(10'000);
  std::iota(numbers.rbegin(), numbers.rend(), 0);
  thrust::stable_sort(thrust::host(HostAllocator<char>(pool)), numbers.begin(), numbers.end());
  EXPECT_TRUE(std::is_sorted(numbers.begin(), numbers.end()));
  EXPECT_GE(pool.stats().peak_live_bytes, numbers.size() * sizeof(int));
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

}  // namespace
}  // namespace memlane::testing
