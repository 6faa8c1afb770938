// The pool's own calls must never be what ruins a capture.
#include <thread>

#include <memlane/error.hpp>
#include <memlane/raw.hpp>

#include "kit/graph.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

using DuringACapture = Scenario;

TEST_P(DuringACapture, ABlockThatTheGraphUsesIsNeitherPolledNorReused) {
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    const Pool pool = new_pool();
    const SortedStream home = new_stream();
    const SortedStream captured = new_stream();
    const SortedStream other = new_stream();
    QueuedChecks checks(device());
    void* used = filled_block(pool, home, 0, bytes);
    home->synchronize();

    Graph graph(captured, CaptureMode::thread_local_only);
    queue_fill(captured, used, 1, bytes);
    checks.queue(captured, used, 1, bytes);
    pool.record_use(used, captured);
    pool.deallocate(used, home);
    void* elsewhere = filled_block(pool, other, 2, bytes);
    void* at_home = filled_block(pool, home, 3, bytes);
    ASSERT_TRUE(graph.end());

    other->synchronize();
    home->synchronize();
    pool.trim();
    graph.launch(captured);
    captured->synchronize();
    EXPECT_EQ(checks.failures(), 0U);
    EXPECT_TRUE(holds(other, elsewhere, 2, bytes));
    EXPECT_TRUE(holds(home, at_home, 3, bytes));

    pool.deallocate(elsewhere, other);
    pool.deallocate(at_home, home);
    graph.destroy();
    other->synchronize();
    home->synchronize();
    // The pool is not given `captured` again, so for a bare one only a barrier can tell.
    EXPECT_TRUE(eventually([&] { return pool.trim(), pool.stats().reserved_bytes == 0; }));
  }
}

TEST_P(DuringACapture, AnotherThreadMayNeedWhatTheStreamFreedBefore) {
  const Pool pool = new_pool(kLargeBlock);
  const SortedStream captured = new_stream();
  const SortedStream other = new_stream();
  pool.deallocate(filled_block(pool, captured, 1, kLargeBlock), captured);

  Graph graph(captured);
  void* block = nullptr;
  std::thread([&] {
    try {
      block = filled_block(pool, other, 2, kLargeBlock);
    } catch (const OutOfMemory&) {
      // A lone stream that the pool can keep alive frees without an event, and while it is
      // captured there is no way to learn whether its earlier work has ended.
      EXPECT_LE(GetParam().streams, StreamSort::with_owner);
    }
  }).join();
  EXPECT_TRUE(graph.end());

  if (block == nullptr) block = filled_block(pool, other, 2, kLargeBlock);
  captured->synchronize();
  EXPECT_TRUE(holds(other, block, 2, kLargeBlock));
}

TEST_P(DuringACapture, RunningOutIsAPlainErrorAndEverythingComesBack) {
  constexpr std::size_t kLimit = 32 * kMiB;
  for (const bool ruined : {false, true}) {
    const Pool pool = new_pool(kLimit);
    const SortedStream stream = new_stream();
    const SortedStream other = new_stream();
    void* kept = filled_block(pool, stream, 1, kLargeBlock);
    void* small = filled_block(pool, stream, 4, kKiB);
    pool.trim();
    const std::size_t baseline = pool.stats().reserved_bytes;
    for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
      pool.deallocate(filled_block(pool, stream, 2, bytes), stream);
      pool.deallocate(filled_block(pool, other, 2, bytes), other);
    }

    Graph graph(stream);
    pool.deallocate(filled_block(pool, stream, 3, kSmallBlock), stream);
    // The first would fit if no byte were wasted, so the pool tries everything that it has.
    for (const std::size_t bytes : {kLimit - kLargeBlock - kKiB, kLimit - kMiB, 2 * kLimit}) {
      EXPECT_THROW(static_cast<void>(pool.allocate(bytes, stream)), OutOfMemory);
    }
    if (ruined) graph.ruin();
    EXPECT_EQ(graph.end(), !ruined);
    graph.destroy();

    stream->synchronize();
    other->synchronize();
    pool.trim();
    EXPECT_EQ(pool.stats().reserved_bytes, baseline);
    EXPECT_EQ(pool.stats().live_bytes, kLargeBlock + kKiB);
    EXPECT_TRUE(holds(stream, small, 4, kKiB));
    EXPECT_TRUE(holds(stream, kept, 1, kLargeBlock));
  }
}

TEST_P(DuringACapture, ASingleCopyAndABatchAreBothInTheGraph) {
  const Pool pool = new_pool();
  const Pool on_the_gpu(device());
  const SortedStream stream = new_stream();
  auto* source = static_cast<std::byte*>(filled_block(pool, stream, 1, kSmallBlock));
  auto* target = static_cast<std::byte*>(filled_block(on_the_gpu, stream, 0, kSmallBlock));
  std::vector<raw::Copy> batch;
  for (std::size_t offset = kKiB; offset < kSmallBlock; offset += kKiB) {
    batch.push_back({target + offset, source + offset, kKiB});
  }
  stream->synchronize();

  Graph graph(stream);
  raw::memcpy_async(target, source, kKiB, stream);
  raw::memcpy_batch_async(batch, stream);
  ASSERT_TRUE(graph.end());

  EXPECT_TRUE(holds(stream, target, 0, kSmallBlock));
  for (const std::uint8_t value : {2, 3}) {
    queue_fill(stream, source, value, kSmallBlock);
    graph.launch(stream);
    EXPECT_TRUE(holds(stream, target, value, kSmallBlock));
  }
}

TEST_P(DuringACapture, ACopyThatTheGraphCannotHoldIsRefused) {
  const SortedStream stream = new_stream();
  const std::vector<std::uint8_t> source(kKiB, 1);
  std::vector<std::uint8_t> target(kKiB, 0);
  const raw::Copy copy{target.data(), source.data(), kKiB};

  Graph graph(stream);
  EXPECT_THROW(raw::memcpy_async(copy.to, copy.from, copy.bytes, stream), CaptureError);
  EXPECT_THROW(raw::memcpy_batch_async({&copy, 1}, stream), CaptureError);
  EXPECT_TRUE(graph.end());
  EXPECT_TRUE(target == std::vector<std::uint8_t>(kKiB, 0));
}

MEMLANE_SCENARIO_IN(DuringACapture, every_gpu_setting());

}  // namespace
}  // namespace memlane::testing
