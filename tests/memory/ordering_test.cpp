// How buffers follow their streams, and what they do under graph capture.
#include <thread>

#include "kit/graph.hpp"
#include "memory/buffer_checks.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kSize = 5001;

class BufferOrder : public BackendTest {
 protected:
  /// Filled rather than copied, so that the driver loads its fill kernel before any stall.
  static DeviceMemory zeros_on(const Stream& stream) {
    DeviceMemory buffer(kSize, device(), {.kind = kind(), .stream = stream});
    buffer.fill(std::byte{0});
    return buffer;
  }
  static Bytes download(const MemoryView& view, const TransferOptions& options = {}) {
    Bytes host(view.size_bytes());
    view.copy_to_host(host, options);
    return host;
  }
};
MEMLANE_TEST_ON(BufferOrder, every_kind());

TEST_P(BufferOrder, DownloadOnASideStreamSeesTheFinalValues) {
  const Stream side(device());
  const DeviceMemory buffer = zeros_on(side);
  queue_late_fill(side, buffer, 1);
  EXPECT_EQ(download(buffer), Bytes(kSize, 1));
}

TEST_P(BufferOrder, OperationOnAnotherStreamFollowsBothStreams) {
  const DeviceMemory buffer = zeros_on(Stream(device()));
  const Stream other(device());
  queue_late_fill(buffer.stream(), buffer, 1);
  EXPECT_EQ(download(buffer, {.stream = other}), Bytes(kSize, 1));
  queue_late_fill(other, buffer, 2);
  EXPECT_EQ(download(buffer, {.stream = other.native()}), Bytes(kSize, 2));
}

TEST_P(BufferOrder, OperationTakesAStreamOfAnyDevice) {
  const DeviceMemory buffer = zeros_on({});
  for (const Device& other : Device::all()) {
    const Stream stream(other);
    Bytes host(kSize, 0);
    queue_late_fill(stream,
                    MemoryView::borrow(host.data(), kSize, other, {.kind = MemoryKind::host}), 3);
    buffer.copy_from_host(host, {.stream = stream});
    EXPECT_TRUE(contains(buffer, Bytes(kSize, 3))) << other;
    buffer.fill(std::byte{4}, {.stream = stream});
    EXPECT_TRUE(contains(buffer, Bytes(kSize, 4))) << other;
  }
}

TEST_P(BufferOrder, WritesLandAfterQueuedWrites) {
  const DeviceMemory buffer = zeros_on(Stream(device()));
  queue_late_fill(buffer.stream(), buffer, 1);
  buffer.fill(std::byte{2});
  EXPECT_TRUE(contains(buffer, Bytes(kSize, 2)));
  queue_late_fill(buffer.stream(), buffer, 3);
  buffer.copy_from_host(Bytes(kSize, 4), {.stream = Stream(device())});
  EXPECT_TRUE(contains(buffer, Bytes(kSize, 4)));
}

TEST_P(BufferOrder, CopyFollowsTheSourceAndTheDestination) {
  const DeviceMemory source = zeros_on(Stream(device()));
  for (const Device& other : Device::all()) {
    const DeviceMemory destination(kSize, other, {.stream = Stream(other)});
    source.fill(std::byte{0});
    queue_late_fill(source.stream(), source, 1);
    source.copy_into(destination);
    EXPECT_TRUE(contains(destination, Bytes(kSize, 1)));
    queue_late_fill(destination.stream(), destination, 2);
    source.copy_into(destination, {.stream = source.stream()});
    EXPECT_TRUE(contains(destination, Bytes(kSize, 1)));
  }
}

TEST_P(BufferOrder, CopyFollowsTheStreamThatBothBuffersShare) {
  const Stream stream(device());
  const DeviceMemory source = zeros_on(stream);
  const DeviceMemory destination(kSize, device(), {.stream = stream});
  queue_late_fill(stream, source, 1);
  source.copy_into(destination);
  EXPECT_TRUE(contains(destination, Bytes(kSize, 1)));
}

TEST_P(BufferOrder, SetStreamOrdersTheNewStreamWithoutBlocking) {
  const Stream first(device());
  const Stream second(device());
  DeviceMemory buffer = zeros_on(first);
  const MemoryView view = buffer;
  Stall stall(first);
  queue_late_fill(first, buffer, 1);
  buffer.set_stream(second);
  EXPECT_TRUE(stall.is_holding());
  EXPECT_EQ(view.stream(), second);
  stall.release();
  EXPECT_EQ(download(view), Bytes(kSize, 1));

  buffer.set_stream({});
  EXPECT_EQ(buffer.stream(), device().default_stream());
}

TEST_P(BufferOrder, SetStreamRefusesAnotherDevicesStream) {
  const Device other = on_gpu() ? Device::cpu() : Device::all().front();
  if (other == device()) GTEST_SKIP() << "needs a GPU";
  DeviceMemory buffer(8, device(), {.name = "x", .kind = kind()});
  EXPECT_TRUE(fails_with<std::invalid_argument>([&] { buffer.set_stream(Stream(other)); },
                                                {"set_stream", "'x'", to_string(other)}));
  EXPECT_EQ(buffer.stream(), device().default_stream());
}

TEST_P(BufferOrder, BareHandleBecomesAStreamOfTheBuffersDevice) {
  const ForeignStream foreign(device());
  const DeviceMemory buffer(kSize, device(), {.kind = kind(), .stream = foreign.handle()});
  EXPECT_EQ(buffer.stream().native(), foreign.handle());
  EXPECT_EQ(buffer.stream().device(), device());
  queue_late_fill(buffer.stream(), buffer, 1);
  EXPECT_EQ(download(buffer, {.stream = NativeStream{}}), Bytes(kSize, 1));
  EXPECT_EQ(zeros_on(NativeStream{}).stream(), device().default_stream());
}

TEST_P(BufferOrder, AnotherThreadFollowsThePerThreadStreamItWasMadeOn) {
  const DeviceMemory buffer = zeros_on(Stream::per_thread(device()));
  queue_late_fill(buffer.stream(), buffer, 1);
  std::thread([&] { EXPECT_EQ(download(buffer), Bytes(kSize, 1)); }).join();
}

TEST_P(BufferOrder, MemoryFreedUnderQueuedWorkIsNotReusedEarly) {
  const Pool pool(device(), {.kind = kind()});
  const Stream busy(device());
  DeviceMemory first(kSize, device(), {.stream = busy, .pool = pool});
  queue_late_fill(busy, first, 1);
  first.reset();

  const DeviceMemory second(kSize, device(), {.pool = pool});
  if (second.is_host_accessible()) {
    std::fill_n(second.data<std::uint8_t>(), kSize, 2);
  } else {
    second.fill(std::byte{2});
  }
  busy.synchronize();
  EXPECT_TRUE(contains(second, Bytes(kSize, 2)));
}

TEST_P(BufferOrder, OperationsDoNotWaitForUnrelatedStreams) {
  const DeviceMemory buffer = zeros_on(Stream(device()));
  const Stream unrelated(device());
  const Stall stall(unrelated);
  buffer.fill(std::byte{1});
  EXPECT_EQ(download(buffer), Bytes(kSize, 1));
  EXPECT_TRUE(stall.is_holding());
}

TEST(BufferOnCpu, WorkThatWouldWaitForItsOwnStreamIsToldWhichCall) {
  const Stream stream(Device::cpu());
  const DeviceMemory buffer(8, Device::cpu(), {.name = "x", .stream = stream});
  stream.enqueue([&] {
    EXPECT_TRUE(fails_with<std::logic_error>([&] { buffer.fill(std::byte{1}); },
                                             {"fill: 8 bytes of 'x'", "its own stream"}));
  });
  stream.synchronize();
}

class BufferCapture : public BufferOrder {};
MEMLANE_TEST_ON(BufferCapture, gpu_only());

TEST_P(BufferCapture, BlockingCallsAreRefusedAndTheCaptureStaysValid) {
  for (const auto memory : {MemoryKind::device, MemoryKind::pinned}) {
    const Pool pool(device(), {.kind = memory});
    const Stream stream(device());
    DeviceMemory inside =
        buffer_of(Bytes(kSize, 0), device(), {.name = "x", .stream = stream, .pool = pool});
    const DeviceMemory outside = zeros_on(Stream(device()));
    Bytes host(kSize, 9);

    Graph graph(stream);
    queue_fill(stream, inside.data(), 1, kSize);
    const auto refused = [](const char* operation, const auto& call) {
      return fails_with<CaptureError>(call, {operation, "captured", "cuda:0"});
    };
    EXPECT_TRUE(refused("fill: 5001 bytes of 'x'", [&] { inside.fill(std::byte{2}); }));
    EXPECT_TRUE(refused("copy_from_host", [&] { inside.copy_from_host(host); }));
    EXPECT_TRUE(refused("copy_to_host", [&] { inside.copy_to_host(host); }));
    EXPECT_TRUE(refused("copy_into", [&] { inside.copy_into(outside); }));
    EXPECT_TRUE(refused("fill", [&] { outside.fill(std::byte{2}, {.stream = stream}); }));
    EXPECT_TRUE(refused("copy", [&] { return inside.copy(); }));
    EXPECT_TRUE(refused("move_to", [&] { return std::move(inside).move_to(Device::cpu()); }));
    EXPECT_TRUE(refused("set_stream", [&] { inside.set_stream(outside.stream()); }));
    ASSERT_TRUE(graph.end());

    EXPECT_EQ(pool.stats().allocations, 1);
    EXPECT_EQ(host, Bytes(kSize, 9));
    EXPECT_TRUE(contains(outside, Bytes(kSize, 0)));
    graph.launch(stream);
    EXPECT_TRUE(contains(inside, Bytes(kSize, 1)));
  }
}

TEST_P(BufferCapture, BufferJoinsACaptureAfterItsEarlierWork) {
  const Stream stream(device());
  DeviceMemory buffer = zeros_on(Stream(device()));
  queue_late_fill(buffer.stream(), buffer, 1);
  Graph graph(stream);
  buffer.set_stream(stream);
  queue_fill(stream, buffer.data(), 2, 1);
  ASSERT_TRUE(graph.end());
  graph.launch(stream);
  Bytes expected(kSize, 1);
  expected[0] = 2;
  EXPECT_TRUE(contains(buffer, expected));
}

TEST_P(BufferCapture, BufferMadeAndFreedInACaptureServesItsGraph) {
  const Pool pool(device());
  const Stream stream(device());
  Graph graph(stream);
  DeviceMemory scratch(kSize, device(), {.stream = stream, .pool = pool});
  void* address = scratch.data();
  queue_fill(stream, address, 1, kSize);
  scratch.reset();
  ASSERT_TRUE(graph.end());
  pool.trim();
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, address, 1, kSize));
}

TEST_P(BufferCapture, OutsideBufferMovedIntoACaptureMayBeDroppedThere) {
  const Pool pool(device());
  const Stream stream(device());
  DeviceMemory buffer(kSize, device(), {.pool = pool});
  void* address = buffer.data();
  Graph graph(stream);
  buffer.set_stream(stream);
  queue_fill(stream, address, 1, kSize);
  buffer.reset();
  ASSERT_TRUE(graph.end());
  pool.trim();
  const DeviceMemory later = buffer_of(Bytes(kSize, 2), device(), {.pool = pool});
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, address, 1, kSize));
  EXPECT_TRUE(contains(later, Bytes(kSize, 2)));
}

TEST_P(BufferCapture, DefaultStreamBufferLeavesABlockingStreamsCaptureValid) {
  const ForeignStream blocking(device(), /*blocking=*/true);
  const Pool pool(device());
  DeviceMemory buffer = buffer_of(Bytes(kSize, 0), device(), {.pool = pool});
  const Stream other(device());
  Graph graph(Stream::borrow(device(), blocking.handle()));
  EXPECT_THROW(buffer.fill(std::byte{1}), CaptureError);
  EXPECT_THROW(static_cast<void>(buffer.copy()), CaptureError);
  EXPECT_THROW(buffer.set_stream(other), CaptureError);
  buffer.reset();
  EXPECT_TRUE(graph.end());
  EXPECT_EQ(pool.stats().live_bytes, 0);
}

}  // namespace
}  // namespace memlane::testing
