// Growable buffers, and spilling.
#include <chrono>
#include <future>

#include <memlane/memlane.hpp>

#include "kit/graph.hpp"
#include "kit/rig.hpp"
#include "kit/throws.hpp"

namespace memlane::testing {
namespace {

class Growing : public BackendTest {};
class GrowingOnGpu : public BackendTest {};
class Spilling : public BackendTest {};

TEST_P(Growing, KeepsItsAddressAndContentsAndHoldsOnlyItsSize) {
  const Pool pool(device());
  GrowableMemory cache(0, device(), {.name = "cache", .pool = pool});
  auto* const start = cache.data<std::byte>();
  constexpr std::size_t kStep = 3 * kMiB;
  for (std::uint8_t step = 0; step < 4; ++step) {
    cache.resize((step + 1U) * kStep);
    cache.view(step * kStep, kStep).fill(std::byte{step});
  }
  EXPECT_EQ(cache.data(), start);
  for (std::uint8_t step = 0; step < 4; ++step) {
    EXPECT_TRUE(holds(cache.stream(), start + step * kStep, step, kStep));
  }
  EXPECT_EQ(pool.stats().live_bytes, 4 * kStep);
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 4 * kStep);
  EXPECT_EQ(pool.snapshot().at(0).name, "cache");

  cache.resize(kStep);
  EXPECT_EQ(pool.stats().live_bytes, kStep);
  EXPECT_EQ(pool.stats().reserved_bytes, 4 * kMiB);
  EXPECT_TRUE(holds(cache.stream(), start, 0, kStep));
  cache = GrowableMemory(1, device());
  EXPECT_TRUE(eventually([&] { return pool.trim(), pool.stats().reserved_bytes == 0; }));
  EXPECT_EQ(pool.stats().live_bytes, 0U);
}

TEST_P(Growing, RefusesBadSizesAndLosesNothing) {
  const Pool pool(device(), {.limit = 8 * kMiB});
  GrowableMemory cache(2 * kMiB, device(), {.max_bytes = 16 * kMiB, .pool = pool});
  cache.view().fill(std::byte{5});
  EXPECT_TRUE(throws<std::out_of_range>([&] { cache.resize(16 * kMiB + 1); }, {"maximum"}));
  EXPECT_TRUE(throws<OutOfMemory>([&] { cache.resize(10 * kMiB); }, {"resize", "limit"}));
  EXPECT_TRUE(throws<std::out_of_range>([&] { return cache.view(1, 2 * kMiB); }));
  EXPECT_TRUE(throws<OutOfMemory>([&] { return GrowableMemory(SIZE_MAX, device()); }));
  EXPECT_EQ(cache.size_bytes(), 2 * kMiB);
  EXPECT_EQ(pool.stats().reserved_bytes, 2 * kMiB);

  pool.deallocate(pool.allocate(6 * kMiB));
  cache.resize(8 * kMiB);
  EXPECT_TRUE(holds(cache.stream(), cache.data(), 5, 2 * kMiB));
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 8 * kMiB);
}

TEST_P(Growing, LeavesPagesUnderAViewUntilItIsGone) {
  const Pool pool(device());
  GrowableMemory cache(8 * kMiB, device(), {.pool = pool});
  MemoryView part = cache.view(4 * kMiB, 2 * kMiB).view(kMiB, kMiB);
  cache.resize(1);
  part.fill(std::byte{3});
  EXPECT_TRUE(holds(cache.stream(), part.data(), 3, kMiB));
  EXPECT_EQ(pool.stats().reserved_bytes, 6 * kMiB);
  part.reset();
  cache.resize(1);
  EXPECT_EQ(pool.stats().reserved_bytes, 2 * kMiB);
}

TEST_P(Growing, WaitsForQueuedWorkBeforeItReturnsPages) {
  const Pool pool(device());
  const Stream own(device());
  const Stream other(device());
  for (int sort = 0; sort < 3; ++sort) {
    GrowableMemory cache(4 * kMiB, device(), {.stream = own, .pool = pool});
    const Stream& user = sort == 0 ? own : other;
    Stall stall(user);
    if (sort == 1) {
      cache.view().fill_async(std::byte{9}, {.stream = user});
    } else {
      queue_fill(user, cache.data(), 9, 4 * kMiB);
    }
    if (sort == 2) pool.record_use(cache.data(), user);
    auto shrunk = std::async(std::launch::async, [&] { cache.resize(kMiB); });
    EXPECT_EQ(shrunk.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout) << sort;
    stall.release();
    shrunk.get();
    EXPECT_TRUE(holds(own, cache.data(), 9, kMiB));
  }
}

TEST_P(GrowingOnGpu, LeavesPagesUnderAGraph) {
  const Pool pool(device());
  const Stream stream(device());
  GrowableMemory cache(4 * kMiB, device(), {.stream = stream, .pool = pool});
  Graph graph(stream);
  cache.view().fill_async(std::byte{4});
  EXPECT_TRUE(throws<CaptureError>([&] { cache.resize(0); }));
  ASSERT_TRUE(graph.end());
  cache.resize(0);
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, cache.data(), 4, 4 * kMiB));
  graph.destroy();
  cache.resize(0);
  EXPECT_EQ(pool.stats().reserved_bytes, 2 * kMiB);
}

TEST_P(Spilling, ServesWhatExceedsTheLimitAndWarnsOnce) {
  const Pool pool(device(), {.limit = 8 * kMiB, .spill = true});
  const Stream stream(device());
  std::vector<DeviceMemory> buffers;
  ::testing::internal::CaptureStderr();
  for (const std::size_t bytes : {4 * kMiB, 4 * kMiB, 3 * kMiB, kKiB}) {
    buffers.emplace_back(bytes, device(), BufferOptions{.stream = stream, .pool = pool});
    buffers.back().fill(static_cast<std::byte>(buffers.size()));
  }
  const std::string warning = ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(warning, '\n'), 1) << warning;
  for (std::uint8_t at = 0; at < 4; ++at) {
    EXPECT_TRUE(holds(stream, buffers[at].data(), at + 1, buffers[at].size_bytes()));
  }
  std::vector<std::uint8_t> copied(3 * kMiB);
  raw::memcpy(copied.data(), buffers[2].data(), copied.size());
  EXPECT_TRUE(copied == std::vector<std::uint8_t>(3 * kMiB, 3));
  EXPECT_EQ(pool.stats().spills, 2U);
  EXPECT_EQ(pool.stats().spilled_bytes, 4 * kMiB);
  EXPECT_EQ(pool.stats().peak_reserved_bytes, 8 * kMiB);
  EXPECT_EQ(pool.stats().failed_allocations, 0U);

  // The device's own memory comes first again.
  buffers[0].reset();
  buffers[0] = DeviceMemory(4 * kMiB, device(), {.stream = stream, .pool = pool});
  EXPECT_EQ(pool.stats().spills, 2U);
  buffers.clear();
  EXPECT_TRUE(eventually([&] { return pool.trim(), pool.stats().spilled_bytes == 0; }));
}

MEMLANE_TEST_ON(Growing, every_backend());
MEMLANE_TEST_ON(GrowingOnGpu, gpu_only());
MEMLANE_TEST_ON(Spilling, every_backend());

}  // namespace
}  // namespace memlane::testing
