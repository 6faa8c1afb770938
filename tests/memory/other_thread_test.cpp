// A buffer's stream changes, or its capture ends, while another thread is in a call on a view.
#include <array>
#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include <memlane/memlane.hpp>

#include "kit/graph.hpp"
#include "kit/rig.hpp"
#include "memory/dispatch.hpp"
#include "transfer/fill.hpp"

namespace memlane::testing {
namespace {

class BufferOnTwoThreads : public BackendTest {};

TEST_P(BufferOnTwoThreads, ANewStreamFollowsATaskThatWasStartingOnTheOldOne) {
  const Stream old(device());
  DeviceMemory buffer(4096, device(), {.stream = old});
  const std::array uses{detail::write_of(buffer, 0, 4096)};
  buffer.set_stream(Stream(device()));
  Stall stall(old);
  auto fill = std::make_unique<detail::Fill>(detail::place_of(buffer), std::byte{1}, 4096);
  const Task early = detail::start(std::move(fill), {"fill_async", uses, {}});

  const Task late = buffer.fill_async(std::byte{2});
  EXPECT_FALSE(late.wait_for(std::chrono::milliseconds(20)));
  stall.release();
  early.wait();
  late.wait();
  EXPECT_TRUE(holds(buffer.stream(), buffer.data(), 2, 4096));
}

TEST_P(BufferOnTwoThreads, FreesSucceedWhileCapturesBeginAndEnd) {
  if (!on_fake_driver()) GTEST_SKIP() << "it makes thousands of graphs";
  const Pool pool(device());
  const Stream stream(device());
  for (int round = 0; round != 100; ++round) {
    std::vector<DeviceMemory> buffers;
    while (buffers.size() != 20) {
      buffers.emplace_back(4096, device(), BufferOptions{.stream = stream, .pool = pool});
    }
    std::vector<std::unique_ptr<Graph>> graphs;
    std::atomic<bool> are_freed{false};
    const std::jthread dropper([&] {
      buffers.clear();
      are_freed = true;
    });
    while (!are_freed && graphs.size() != 50) {
      ASSERT_TRUE(graphs.emplace_back(std::make_unique<Graph>(stream))->end());
    }
  }
  EXPECT_EQ(pool.stats().live_blocks, 0U);
}

MEMLANE_TEST_ON(BufferOnTwoThreads, gpu_only());

}  // namespace
}  // namespace memlane::testing
