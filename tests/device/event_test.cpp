#include <memlane/stream.hpp>

#include "kit/chunk.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

using Events = BackendTest;

TEST_P(Events, AreReadyOnceTheWorkBeforeThemHasEnded) {
  const Stream stream(device());
  Stall before(stream);
  const Event event = stream.record();
  const Stall after(stream);
  EXPECT_FALSE(event.ready());
  before.release();
  event.synchronize();
  EXPECT_TRUE(event.ready());
  EXPECT_TRUE(after.is_holding());
}

TEST_P(Events, AreReadyIfTheyMarkNothing) {
  const Stream stream(device());
  const Event none;
  EXPECT_TRUE(none.ready());
  none.synchronize();
  stream.wait(none);
  EXPECT_TRUE(eventually([event = stream.record()] { return event.ready(); }));
}

TEST_P(Events, OrderOneStreamAfterAnotherEvenIfDroppedAtOnce) {
  const Chunk chunk(device(), kMiB);
  const Stream first(device());
  const Stream second(device());
  Stall stall(first);
  queue_fill(first, chunk.data(), 1, kMiB);
  second.wait(first.record());
  queue_fill(second, chunk.data(), 2, kMiB);
  EXPECT_FALSE(second.record().ready());
  stall.release();
  first.synchronize();
  EXPECT_TRUE(holds(second, chunk.data(), 2, kMiB));
}

MEMLANE_TEST_ON(Events, every_backend());

void expect_wait_without_blocking(const Device& source, const Device& waiter) {
  const Stream first(source);
  const Stream second(waiter);
  std::vector<int> order;
  Stall stall(first);
  first.enqueue([&] { order.push_back(1); });
  second.wait(first.record());
  second.enqueue([&] { order.push_back(2); });
  EXPECT_FALSE(second.record().ready());
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  second.synchronize();
  EXPECT_EQ(order, (std::vector{1, 2}));
}

using WaitsAcrossDevices = BackendTest;

TEST_P(WaitsAcrossDevices, ACpuStreamFollowsAGpuEventWithoutBlockingTheHost) {
  expect_wait_without_blocking(device(), Device::cpu());
}

TEST_P(WaitsAcrossDevices, AGpuStreamFollowsAnotherGpuWithoutBlockingTheHost) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  expect_wait_without_blocking(device(), Device::cuda(1));
}

TEST_P(WaitsAcrossDevices, AGpuStreamFollowsACpuEvent) {
  const Chunk chunk(device(), 16 * kMiB, MemoryKind::pinned);
  const Stream cpu(Device::cpu());
  const Stream gpu(device());
  QueuedChecks checks(device());
  for (std::uint8_t value = 1; value <= 8; ++value) queue_fill(cpu, chunk.data(), value, 16 * kMiB);
  const Event filled = cpu.record();
  gpu.wait(filled);
  EXPECT_TRUE(filled.ready());
  checks.queue(gpu, chunk.data(), 8, 16 * kMiB);
  gpu.synchronize();
  EXPECT_EQ(checks.failures(), 0U);
}

MEMLANE_TEST_ON(WaitsAcrossDevices, gpu_only());

}  // namespace
}  // namespace memlane::testing
