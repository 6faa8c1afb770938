// Streams and events around a graph capture.
#include <thread>

#include <memlane/error.hpp>

#include "kit/chunk.hpp"
#include "kit/graph.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

using Captures = BackendTest;

TEST_P(Captures, SurviveTheCallsThatTheyRefuse) {
  const Stream stream(device());
  const Stream busy(device());
  const Stall stall(busy);
  const Event outside = busy.record();
  Graph graph(stream);
  const Event inside = stream.record();
  EXPECT_TRUE(stream.is_capturing());
  EXPECT_THROW(stream.synchronize(), CaptureError);
  EXPECT_THROW(stream.enqueue([] {}), CaptureError);
  EXPECT_THROW(stream.wait(outside), CaptureError);
  EXPECT_THROW(static_cast<void>(inside.ready()), CaptureError);
  EXPECT_THROW(inside.synchronize(), CaptureError);
  EXPECT_THROW(Stream(Device::cpu()).wait(inside), CaptureError);
  EXPECT_THROW(device().default_stream().wait(inside), CaptureError);
  EXPECT_TRUE(graph.end());
  EXPECT_FALSE(stream.is_capturing());
}

TEST_P(Captures, SurviveWorkOnOtherStreamsFromAnyThread) {
  const Stream stream(device());
  const auto use_another_stream = [&] {
    const Stream other(device());
    const Event event = other.record();
    other.synchronize();
    event.synchronize();
    EXPECT_TRUE(event.ready());
    EXPECT_GT(device().mem_info().total, 0U);
    EXPECT_EQ(Stream(stream.native()).device(), device());
    stream.wait(event);
  };
  Graph graph(stream);
  use_another_stream();
  std::thread(use_another_stream).join();
  EXPECT_TRUE(graph.end());
}

TEST_P(Captures, OfABlockingStreamPutTheDefaultStreamOutOfBounds) {
  const ForeignStream blocking(device(), true);
  Graph graph(blocking.handle());
  EXPECT_THROW(device().default_stream().synchronize(), CaptureError);
  EXPECT_THROW(static_cast<void>(device().default_stream().record()), CaptureError);
  EXPECT_FALSE(device().default_stream().is_capturing());
  EXPECT_TRUE(graph.end());
}

TEST_P(Captures, ForkAndJoinThroughEvents) {
  const Chunk chunk(device(), 2 * kKiB);
  const Stream stream(device());
  const Stream side(device());
  queue_fill(stream, chunk.data(), 0, 2 * kKiB);
  Graph graph(stream);
  queue_fill(stream, chunk.data(), 1, 2 * kKiB);
  side.wait(stream.record());
  EXPECT_TRUE(side.is_capturing());
  queue_fill(side, chunk.data(), 2, kKiB);
  stream.wait(side.record());
  ASSERT_TRUE(graph.end());
  EXPECT_TRUE(holds(stream, chunk.data(), 0, 2 * kKiB));
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, chunk.data(), 2, kKiB));
  EXPECT_TRUE(holds(stream, chunk.data() + kKiB, 1, kKiB));
}

TEST_P(Captures, HoldATokenUntilTheirLastLaunchHasEnded) {
  const Chunk chunk(device(), kKiB);
  const Stream stream(device());
  const auto token = std::make_shared<int>();
  Graph graph(stream);
  detail::Access::backend(device()).join_capture(stream.native())->retain(token);
  queue_fill(stream, chunk.data(), 1, kKiB);
  ASSERT_TRUE(graph.end());
  graph.launch(stream);  // The first launch sets the graph up, which may wait for the stream.
  Stall stall(stream);
  graph.launch(stream);
  graph.destroy_without_waiting();
  EXPECT_EQ(token.use_count(), 2);
  stall.release();
  graph.destroy();
  EXPECT_EQ(token.use_count(), 1);
}

TEST_P(Captures, DropTheirTokenAfterTheyFail) {
  detail::Backend& backend = detail::Access::backend(device());
  const Stream stream(device());
  const auto token = std::make_shared<int>();
  Graph graph(stream);
  backend.join_capture(stream.native())->retain(token);
  graph.ruin();
  EXPECT_EQ(backend.capture_status(stream.native()), detail::CaptureStatus::invalidated);
  EXPECT_THROW(static_cast<void>(backend.join_capture(stream.native())), CaptureError);
  EXPECT_FALSE(graph.end());
  graph.destroy();
  EXPECT_EQ(token.use_count(), 1);
}

MEMLANE_TEST_ON(Captures, gpu_only());

}  // namespace
}  // namespace memlane::testing
