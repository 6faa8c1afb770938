// The pool as a std::pmr resource.
#include <memlane/memory_resource.hpp>

#include <cstdint>
#include <limits>
#include <numeric>
#include <set>
#include <thread>

#include "memory/buffer_checks.hpp"

namespace memlane::testing {
namespace {

static_assert(noexcept(std::declval<DynamicMemoryResource&>().is_host_accessible()));
static_assert(noexcept(std::declval<DynamicMemoryResource&>().is_device_accessible()));

TEST(ResourceByType, DefaultsToCudaOrSaysWhyNot) {
  EXPECT_EQ(DynamicMemoryResource(DeviceType::cpu).device(), Device::cpu());
  EXPECT_THROW(DynamicMemoryResource(static_cast<DeviceType>(9)), std::invalid_argument);
  if (Device::all().size() == 1) {
    EXPECT_TRUE(fails_with<DeviceUnavailable>([] { return DynamicMemoryResource(); },
                                              {"DynamicMemoryResource", "not available: "}));
    return;
  }
  EXPECT_EQ(DynamicMemoryResource().pool(), Device::cuda().pool());
  EXPECT_TRUE(DynamicMemoryResource() == DynamicMemoryResource(DeviceType::cuda));
}

class Resource : public BackendTest {
 protected:
  static DynamicMemoryResource own_resource() {
    return DynamicMemoryResource(Pool(device(), {.kind = kind()}));
  }
};
MEMLANE_TEST_ON(Resource, every_kind());

TEST_P(Resource, AccessibilityIsTrueToTheKind) {
  const DynamicMemoryResource resource(device(), kind());
  EXPECT_EQ(resource.device(), device());
  EXPECT_EQ(resource.is_host_accessible(), !on_gpu() || kind() != MemoryKind::device);
  EXPECT_EQ(resource.is_device_accessible(), on_gpu() && kind() != MemoryKind::host);
}

TEST_P(Resource, GivesUsableMemoryAtAnyAlignment) {
  DynamicMemoryResource resource = own_resource();
  void* spacer = resource.allocate(sizeof(int), alignof(int));
  const Bytes bytes = random_bytes(1001, 1);
  for (std::size_t alignment = 2; alignment <= 2 * kMiB; alignment *= 4) {
    void* pointer = resource.allocate(bytes.size(), alignment);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(pointer) % alignment, 0) << alignment;
    const MemoryView view = MemoryView::borrow(pointer, bytes.size(), device(), {.kind = kind()});
    view.copy_from_host(bytes);
    EXPECT_TRUE(contains(view, bytes));
    resource.deallocate(pointer, bytes.size(), alignment);
  }
  resource.deallocate(spacer, sizeof(int), alignof(int));
  EXPECT_EQ(resource.pool().stats().live_blocks, 0);
}

TEST_P(Resource, BacksStandardContainers) {
  DynamicMemoryResource resource = own_resource();
  if (!resource.is_host_accessible()) GTEST_SKIP() << "containers touch their elements";
  {
    std::pmr::vector<int> numbers(&resource);
    while (numbers.size() < 10000) numbers.push_back(static_cast<int>(numbers.size()));
    EXPECT_EQ(std::accumulate(numbers.begin(), numbers.end(), 0), 49995000);
    EXPECT_TRUE(resource.pool().owns(numbers.data()));
  }
  EXPECT_EQ(resource.pool().stats().live_bytes, 0);
}

TEST_P(Resource, HostMemoryIsSafeAtOnceDespiteWorkOnTheDefaultStream) {
  DynamicMemoryResource resource = own_resource();
  if (!resource.is_host_accessible()) GTEST_SKIP() << "the host cannot touch this memory";
  const auto view_of = [](void* pointer) {
    return MemoryView::borrow(pointer, 1000, device(), {.kind = kind()});
  };
  void* first = resource.allocate(1000);
  queue_late_fill(device().default_stream(), view_of(first), 1);
  resource.deallocate(first, 1000);
  auto* second = static_cast<std::uint8_t*>(resource.allocate(1000));
  std::fill_n(second, 1000, 2);
  EXPECT_TRUE(contains(view_of(second), Bytes(1000, 2)));
  resource.deallocate(second, 1000);
}

TEST_P(Resource, EqualExactlyWhenEitherCanFreeTheOthersMemory) {
  DynamicMemoryResource mine(device(), kind());
  for (const Endpoint& place : every_place()) {
    DynamicMemoryResource other(place.device, place.kind);
    void* pointer = mine.allocate(8);
    EXPECT_EQ(mine.is_equal(other), other.pool().owns(pointer));
    (mine.is_equal(other) ? other : mine).deallocate(pointer, 8);
    EXPECT_FALSE(mine.pool().owns(pointer));
  }
  EXPECT_TRUE(mine.is_equal(DynamicMemoryResource(device(), kind())));
  EXPECT_FALSE(mine.is_equal(own_resource()));
  EXPECT_FALSE(mine.is_equal(*std::pmr::new_delete_resource()));
}

TEST_P(Resource, BadRequestsChangeNothing) {
  DynamicMemoryResource resource = own_resource();
  // Volatile, because the compiler refuses these arguments when it can see them.
  const volatile std::size_t huge = std::numeric_limits<std::size_t>::max() - 3;
  const volatile std::size_t crooked = 48;
  EXPECT_TRUE(
      fails_with<std::bad_alloc>([&] { return resource.allocate(huge); }, {std::to_string(huge)}));
  EXPECT_TRUE(
      fails_with<std::invalid_argument>([&] { return resource.allocate(8, crooked); }, {"48"}));
  EXPECT_EQ(resource.pool().stats().live_blocks, 0);
  EXPECT_EQ(resource.pool().stats().reserved_bytes, 0);
}

TEST_P(Resource, ReportsASecondFreeWithoutThrowing) {
  DynamicMemoryResource resource = own_resource();
  void* pointer = resource.allocate(8);
  resource.deallocate(pointer, 8);
  ::testing::internal::CaptureStderr();
  resource.deallocate(pointer, 8);
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("DynamicMemoryResource"),
            std::string::npos);
  EXPECT_EQ(resource.pool().stats().live_blocks, 0);
}

TEST_P(Resource, ThreadsHoldDistinctEmptyAllocations) {
  DynamicMemoryResource resource = own_resource();
  std::vector<std::vector<void*>> held(4, std::vector<void*>(200));
  const auto on_each_thread = [&](const auto& step) {
    std::vector<std::jthread> threads;
    threads.reserve(held.size());
    for (auto& mine : held) {
      threads.emplace_back([&] { std::for_each(mine.begin(), mine.end(), step); });
    }
  };
  on_each_thread([&](void*& pointer) { pointer = resource.allocate(0); });
  std::set<void*> distinct;
  for (const auto& mine : held) distinct.insert(mine.begin(), mine.end());
  EXPECT_EQ(distinct.size(), 800);
  EXPECT_FALSE(distinct.contains(nullptr));
  on_each_thread([&](void* pointer) { resource.deallocate(pointer, 0); });
  EXPECT_EQ(resource.pool().stats().live_blocks, 0);
}

}  // namespace
}  // namespace memlane::testing
