// The pool under the standard containers.
#include <memlane/adaptors/allocator.hpp>

#include <cstdint>
#include <limits>
#include <map>
#include <numeric>
#include <vector>

#include <memlane/error.hpp>

#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

using PooledNumbers = std::vector<int, HostAllocator<int>>;

class HostAllocatorTest : public BackendTest {
 protected:
  static Pool host_pool(std::optional<std::size_t> limit = std::nullopt) {
    return Pool(device(), {.limit = limit, .kind = MemoryKind::pinned});
  }
};
MEMLANE_TEST_ON(HostAllocatorTest, every_backend());

TEST_P(HostAllocatorTest, ContainersLiveInThePoolAndGiveItAllBack) {
  const Pool pool = host_pool();
  {
    PooledNumbers numbers{HostAllocator<int>(pool)};
    std::map<int, int, std::less<>, HostAllocator<std::pair<const int, int>>> squares(
        numbers.get_allocator());
    for (int number = 1; number <= 100; ++number) {
      numbers.push_back(number);
      squares[number] = number * number;
    }
    EXPECT_TRUE(pool.owns(numbers.data()));
    EXPECT_EQ(pool.stats().live_blocks, 101);
    EXPECT_EQ(std::accumulate(numbers.begin(), numbers.end(), 0), 5050);
    EXPECT_EQ(squares.at(12), 144);
  }
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST_P(HostAllocatorTest, MemoryStaysWithItsPoolThroughSwapsAndMoves) {
  const Pool pool = host_pool();
  PooledNumbers pinned(10, 1, HostAllocator<int>(pool));
  PooledNumbers plain(20, 2);
  EXPECT_NE(pinned.get_allocator(), plain.get_allocator());
  EXPECT_EQ(plain.get_allocator(), HostAllocator<char>(Device::cpu().pool()));

  pinned.swap(plain);
  EXPECT_EQ(plain.get_allocator().pool(), pool);
  pinned = std::move(plain);
  EXPECT_TRUE(pool.owns(pinned.data()));
  EXPECT_EQ(pinned, PooledNumbers(10, 1));
  pinned = PooledNumbers();
  EXPECT_EQ(pool.stats().live_blocks, 0);
}

TEST_P(HostAllocatorTest, HonoursLargeAlignments) {
  struct alignas(4096) Page {
    char first;
  };
  const HostAllocator<char> allocator(host_pool());
  const std::vector<char, HostAllocator<char>> spacer(1, allocator);
  const std::vector<Page, HostAllocator<Page>> pages(2, allocator);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(pages.data()) % alignof(Page), 0);
}

TEST_P(HostAllocatorTest, AFailedGrowthKeepsTheElements) {
  const HostAllocator<int> allocator(host_pool(64 * kMiB));
  PooledNumbers numbers(3, 7, allocator);
  EXPECT_THROW(numbers.resize(64 * kMiB), OutOfMemory);
  EXPECT_EQ(numbers, PooledNumbers(3, 7));
  EXPECT_TRUE(throws<std::bad_array_new_length>(
      [&] { return allocator.allocate(std::numeric_limits<std::size_t>::max() / 4 + 2); }));
}

TEST_P(HostAllocatorTest, ReportsAForeignPointer) {
  int foreign = 0;
  ::testing::internal::CaptureStderr();
  HostAllocator<int>(host_pool()).deallocate(&foreign, 1);
  EXPECT_TRUE(::testing::internal::GetCapturedStderr().starts_with("memlane: HostAllocator: "));
}

TEST_P(HostAllocatorTest, RefusesMemoryThatTheHostCannotTouch) {
  if (!on_gpu()) GTEST_SKIP() << "the host can touch all of the CPU's memory";
  EXPECT_TRUE(throws<std::invalid_argument>([] { return HostAllocator<int>(device().pool()); },
                                            {"the host cannot touch device memory of cuda:0"}));
}

}  // namespace
}  // namespace memlane::testing
