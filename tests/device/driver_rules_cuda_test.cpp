// Rules of the driver that the library relies on. They run on a real GPU too, which keeps the fake
// honest.
#include <algorithm>
#include <thread>

#include "kit/chunk.hpp"
#include "kit/cuda/raw_driver.hpp"
#include "kit/graph.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

using detail::cuda::CurrentScope;
using Id = unsigned long long;  // NOLINT(google-runtime-int): the driver's type

class DriverRules : public BackendTest {
 protected:
  static const RawDriver& cu() { return raw_driver(); }
  static const detail::cuda::Context& context() { return context_of(device()); }

  static std::shared_ptr<CUevent_st> new_event() {
    const CurrentScope current(context());
    CUevent event = nullptr;
    context().check(cu().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    return {event, cu().cuEventDestroy};
  }

  static Id id_of(CUstream stream) {
    const CurrentScope current(context());
    Id id = 0;
    context().check(cu().cuStreamGetId(stream, &id), "cuStreamGetId");
    return id;
  }
};

TEST_P(DriverRules, OnlyOrdinaryHandlesWorkWithoutACurrentContext) {
  const Stream stream(device());
  const auto event = new_event();
  std::thread([&] {
    CUevent another = nullptr;
    EXPECT_EQ(cu().cuEventRecord(event.get(), stream.native()), CUDA_SUCCESS);
    EXPECT_EQ(cu().cuStreamWaitEvent(stream.native(), event.get(), 0), CUDA_SUCCESS);
    EXPECT_EQ(cu().cuStreamSynchronize(stream.native()), CUDA_SUCCESS);
    EXPECT_EQ(cu().cuEventQuery(event.get()), CUDA_SUCCESS);
    EXPECT_EQ(cu().cuStreamSynchronize(CU_STREAM_LEGACY), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cu().cuEventCreate(&another, 0), CUDA_ERROR_INVALID_CONTEXT);
  }).join();
}

TEST_P(DriverRules, StreamIdsAreUniqueWhereHandlesAreNot) {
  const Id destroyed = id_of(ForeignStream(device()).handle());
  EXPECT_NE(id_of(ForeignStream(device()).handle()), destroyed);
  const Id mine = id_of(CU_STREAM_PER_THREAD);
  EXPECT_EQ(id_of(CU_STREAM_PER_THREAD), mine);
  std::thread([&] { EXPECT_NE(id_of(CU_STREAM_PER_THREAD), mine); }).join();
}

TEST_P(DriverRules, TheLegacyStreamAndBlockingStreamsWaitForEachOther) {
  const Chunk chunk(device(), kKiB);
  const ForeignStream foreign(device(), true);
  const Stream legacy = device().default_stream();
  for (const Stream& blocking : {Stream(foreign.handle()), Stream::per_thread(device())}) {
    for (const auto& [first, second] : {std::pair(legacy, blocking), {blocking, legacy}}) {
      Stall stall(first);
      queue_fill(first, chunk.data(), 1, kKiB);
      queue_fill(second, chunk.data(), 2, kKiB);
      EXPECT_FALSE(second.record().ready());
      stall.release();
      EXPECT_TRUE(holds(second, chunk.data(), 2, kKiB));
    }
  }
}

TEST_P(DriverRules, RecordingAnEventAgainLeavesEarlierWaitsAlone) {
  const Stream held(device());
  const Stream waiter(device());
  const Stream idle(device());
  const auto event = new_event();
  const Stall stall(held);
  ASSERT_EQ(cu().cuEventRecord(event.get(), held.native()), CUDA_SUCCESS);
  ASSERT_EQ(cu().cuStreamWaitEvent(waiter.native(), event.get(), 0), CUDA_SUCCESS);
  ASSERT_EQ(cu().cuEventRecord(event.get(), idle.native()), CUDA_SUCCESS);
  EXPECT_EQ(cu().cuEventSynchronize(event.get()), CUDA_SUCCESS);
  EXPECT_FALSE(waiter.record().ready());
}

TEST_P(DriverRules, APageCanHaveTwoAddressesAndIsMappedWithoutWaiting) {
  detail::MemorySource& source = detail::Access::backend(device()).memory(kind());
  const std::size_t size = source.traits().granularity;
  const Stream stream(device());
  const Stream held(device());
  const Stall stall(held);
  const detail::Address start = source.reserve(2 * size, size);
  const detail::PageHandle page = source.create_page(size);
  source.map(start, size, page);
  source.map(start + size, size, page);
  source.release_page(page);
  queue_fill(stream, reinterpret_cast<void*>(start), 4, size);
  EXPECT_TRUE(holds(stream, reinterpret_cast<void*>(start + size), 4, size));
  EXPECT_TRUE(source.unmap(start, 2 * size));
  source.unreserve(start, 2 * size);
  EXPECT_TRUE(stall.is_holding());
}

TEST_P(DriverRules, AskingForItsStreamsIdRuinsACapture) {
  const Stream stream(device());
  Graph graph(stream, CaptureMode::relaxed);
  Id id = 0;
  EXPECT_EQ(cu().cuStreamGetId(stream.native(), &id), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CUstreamCaptureStatus status{};
  EXPECT_EQ(cu().cuStreamIsCapturing(stream.native(), &status), CUDA_SUCCESS);
  EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  CUcontext owner = nullptr;
  EXPECT_EQ(cu().cuStreamGetCtx(stream.native(), &owner), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_FALSE(graph.end());
}

TEST_P(DriverRules, TheModeOfACaptureSaysWhoMayQueryAnOutsideEvent) {
  const Stream stream(device());
  const Stream other(device());
  const auto event = new_event();
  ASSERT_EQ(cu().cuEventRecord(event.get(), other.native()), CUDA_SUCCESS);
  other.synchronize();
  const auto survives = [&](CaptureMode mode, bool from_own_thread) {
    Graph graph(stream, mode);
    const auto query = [&] { cu().cuEventQuery(event.get()); };
    from_own_thread ? query() : std::thread(query).join();
    return graph.end();
  };
  EXPECT_FALSE(survives(CaptureMode::global, true));
  EXPECT_FALSE(survives(CaptureMode::global, false));
  EXPECT_FALSE(survives(CaptureMode::thread_local_only, true));
  EXPECT_TRUE(survives(CaptureMode::thread_local_only, false));
  EXPECT_TRUE(survives(CaptureMode::relaxed, true));
}

TEST_P(DriverRules, ARelaxedThreadMayAllocateDuringAGlobalCapture) {
  const Stream stream(device());
  Graph graph(stream);
  for (const MemoryKind memory : {MemoryKind::device, MemoryKind::pinned, MemoryKind::managed}) {
    const Chunk chunk(device(), kMiB, memory);
  }
  EXPECT_TRUE(graph.end());
}

TEST_P(DriverRules, EventsDoNotCrossTheBoundaryOfACapture) {
  const Stream stream(device());
  const Stream other(device());
  const auto event = new_event();
  {
    const Stall stall(other);
    ASSERT_EQ(cu().cuEventRecord(event.get(), other.native()), CUDA_SUCCESS);
    const Graph graph(stream, CaptureMode::relaxed);
    EXPECT_EQ(cu().cuStreamWaitEvent(stream.native(), event.get(), 0),
              CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  const Graph graph(stream, CaptureMode::relaxed);
  ASSERT_EQ(cu().cuEventRecord(event.get(), stream.native()), CUDA_SUCCESS);
  EXPECT_EQ(cu().cuEventQuery(event.get()), CUDA_ERROR_CAPTURED_EVENT);
}

TEST_P(DriverRules, ABranchThatIsNotJoinedFailsTheCapture) {
  const Chunk chunk(device(), kKiB);
  const Stream stream(device());
  const Stream side(device());
  Graph graph(stream);
  side.wait(stream.record());
  queue_fill(side, chunk.data(), 1, kKiB);
  EXPECT_FALSE(graph.end());
}

TEST_P(DriverRules, AGraphUsesPageableMemoryAtEachLaunch) {
  const Chunk chunk(device(), kKiB);
  const Stream stream(device());
  std::vector<std::uint8_t> source(kKiB, 1);
  std::vector<std::uint8_t> result(kKiB, 0);
  Graph graph(stream);
  gpu_of(device()).copy({chunk.data()}, {source.data()}, kKiB, stream.native());
  gpu_of(device()).copy({result.data()}, {chunk.data()}, kKiB, stream.native());
  ASSERT_TRUE(graph.end());
  EXPECT_EQ(result.front(), 0);
  for (const std::uint8_t value : {2, 3}) {
    std::ranges::fill(source, value);
    graph.launch(stream);
    stream.synchronize();
    EXPECT_EQ(result, source);
  }
}

MEMLANE_TEST_ON(DriverRules, gpu_only());

}  // namespace
}  // namespace memlane::testing
