// Under graph capture a transfer is recorded or refused, and never silently dropped.
#include "kit/graph.hpp"
#include "kit/throws.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kBytes = 64 * kKiB;

class CapturedTransfers : public TransferTest {};
MEMLANE_TEST_ON(CapturedTransfers, gpu_only());

TEST_P(CapturedTransfers, TasksOfTheGpuAloneAreRecordedAndTheRestRefused) {
  const std::stop_source never;
  for (const Verb verb : kEveryVerb) {
    const char* name = operation_name(verb);
    SCOPED_TRACE(name);
    const Job job(verb, place(), kBytes);
    const bool gpu_alone = verb >= Verb::copy && verb <= Verb::strided;
    Graph graph(job.stream());
    EXPECT_TRUE(throws<CaptureError>([&] { job.run(); }, {name}));
    EXPECT_TRUE(throws<CaptureError>([&] { return job.start({.stop = never.get_token()}); }));
    if (gpu_alone) {
      const Task task = job.start();
      EXPECT_EQ(task.status(), TaskStatus::captured);
      EXPECT_TRUE(task.ready());
      EXPECT_THROW(task.wait(), CaptureError);
    } else {
      EXPECT_TRUE(throws<CaptureError>([&] { return job.start(); }, {name}));
    }
    ASSERT_TRUE(graph.end());
    job.stream().synchronize();
    EXPECT_TRUE(job.wrote_exactly(0));
    graph.launch(job.stream());
    job.stream().synchronize();
    EXPECT_TRUE(job.wrote_exactly(gpu_alone ? kBytes : 0));
  }
}

TEST_P(CapturedTransfers, EachReplayCopiesWhatTheSourceHoldsThen) {
  constexpr std::size_t kPieces = 200;
  constexpr std::size_t kBatchBytes = kPieces * 100;
  for (const MemoryKind memory : {MemoryKind::device, MemoryKind::pinned, MemoryKind::host}) {
    SCOPED_TRACE(memory);
    const bool reachable = memory != MemoryKind::host;
    const Stream stream(device());
    const Mirror source({device(), memory}, kLargeCopy, 1, stream);
    Mirror single(place(), kLargeCopy, 2, stream);
    Mirror batched(place(), 2 * kBatchBytes, 3, stream);
    std::vector<raw::Copy> raw_copies(kPieces);
    std::vector<Copy> copies(kPieces);
    for (std::size_t i = 0; i < kPieces; ++i) {
      raw_copies[i] = {batched.at(i * 100), source.at(i * 101), 99};
      copies[i] = {batched.buffer.view(kBatchBytes + i * 100, 99), source.buffer.view(i * 103, 99)};
    }

    Graph graph(stream);
    raw::memcpy_async(single.at(0), source.at(0), kLargeCopy, stream);
    if (reachable) {
      raw::memcpy_batch_async(raw_copies, stream);
      copy_batch_async(copies);
    } else {
      EXPECT_THROW(raw::memcpy_batch_async(raw_copies, stream), CaptureError);
      EXPECT_THROW(copy_batch_async(copies), CaptureError);
      EXPECT_THROW(raw::memcpy_async(source.at(0), source.at(100), 100, stream), CaptureError);
    }
    ASSERT_TRUE(graph.end());
    std::ranges::fill(raw_copies, raw::Copy{});

    for (const std::size_t replay : {4, 5}) {
      single.model = noise(kLargeCopy, replay);
      source.buffer.copy_from_host(single.model);
      graph.launch(stream);
      stream.synchronize();
      for (std::size_t i = 0; reachable && i < kPieces; ++i) {
        batched.expect_copy(single.model, i * 101, i * 100, 99);
        batched.expect_copy(single.model, i * 103, kBatchBytes + i * 100, 99);
      }
      EXPECT_TRUE(single.matches());
      EXPECT_TRUE(batched.matches());
    }
  }
}

TEST_P(CapturedTransfers, TheGraphKeepsTheMemoryOfADroppedBuffer) {
  const Pool pool(device());
  const Stream stream(device());
  Mirror target(place(), kBytes, 1, stream);
  target.model = noise(kBytes, 2);
  DeviceMemory source = buffer_of(target.model, device(), {.stream = stream, .pool = pool});
  Graph graph(stream);
  source.copy_into_async(target.buffer);
  ASSERT_TRUE(graph.end());
  source.reset();
  pool.trim();
  const DeviceMemory next = buffer_of(Bytes(kBytes), device(), {.stream = stream, .pool = pool});
  graph.launch(stream);
  stream.synchronize();
  EXPECT_TRUE(target.matches());
}

TEST_P(CapturedTransfers, WorkOnOtherStreamsLeavesTheCaptureValid) {
  const Stream captured(device());
  for (const Verb verb : {Verb::upload, Verb::download, Verb::copy}) {
    const Job job(verb, place(), kLargeCopy);
    // A new size makes the copy set up its ring during the capture.
    set_transfer_settings({.ring_bytes = 512 * kKiB << static_cast<int>(verb)});
    Graph graph(captured);
    job.start().wait();
    EXPECT_TRUE(graph.end());
    EXPECT_TRUE(job.wrote_exactly(kLargeCopy));
  }
}

}  // namespace
}  // namespace memlane::testing
