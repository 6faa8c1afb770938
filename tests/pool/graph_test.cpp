// Memory that graphs use.
#include "kit/graph.hpp"

#include <chrono>
#include <thread>

#include <memlane/error.hpp>

#include "kit/throws.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

class Graphs : public Scenario {};

TEST_P(Graphs, KeepWhatTheyFreedUntilTheyAreDestroyed) {
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    const Pool pool = new_pool();
    const SortedStream stream = new_stream();
    void* from_outside = pool.allocate(bytes, stream);
    Graph graph(stream);
    void* scratch = filled_block(pool, stream, 1, bytes);
    pool.deallocate(scratch, stream);
    EXPECT_EQ(filled_block(pool, stream, 1, bytes), scratch);
    pool.deallocate(scratch, stream);
    queue_fill(stream, from_outside, 1, bytes);
    pool.deallocate(from_outside, stream);
    void* result = filled_block(pool, stream, 2, bytes);
    ASSERT_TRUE(graph.end());

    graph.launch(stream);
    EXPECT_TRUE(holds(stream, result, 2, bytes));
    pool.deallocate(result, stream);
    stream->synchronize();
    pool.trim();
    std::vector<void*> later(4);
    for (void*& block : later) block = filled_block(pool, stream, 3, bytes);
    graph.launch(stream);
    for (void* block : later) {
      EXPECT_TRUE(holds(stream, block, 3, bytes));
      pool.deallocate(block, stream);
    }

    stream->synchronize();
    graph.destroy();
    pool.trim();
    EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  }
}

TEST_P(Graphs, DoNotReuseABlockAcrossTheirBranches) {
  const Pool pool = new_pool();
  const SortedStream origin = new_stream();
  const SortedStream branch = new_stream();
  Graph graph(origin);
  branch->wait(origin->record());
  void* first = filled_block(pool, origin, 1, kLargeBlock);
  pool.deallocate(first, origin);
  void* second = filled_block(pool, branch, 2, kLargeBlock);
  EXPECT_NE(second, first);
  origin->wait(branch->record());
  ASSERT_TRUE(graph.end());
  graph.launch(origin);
  EXPECT_TRUE(holds(origin, second, 2, kLargeBlock));
}

TEST_P(Graphs, ThatShareAnArenaShareItsMemoryUntilTheLastIsGone) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  std::optional<Arena> arena = pool.create_arena();
  std::vector<void*> scratch;
  const auto capture = [&] {
    auto graph = std::make_unique<Graph>(stream);
    arena->share_with_capture(stream);
    scratch.push_back(filled_block(pool, stream, 1, kLargeBlock));
    pool.deallocate(scratch.back(), stream);
    EXPECT_TRUE(graph->end());
    return graph;
  };
  const auto first = capture();
  const auto second = capture();
  EXPECT_EQ(scratch[0], scratch[1]);
  EXPECT_EQ(arena->reserved_bytes(), kLargeBlock);

  arena.reset();
  second->destroy();
  pool.trim();
  first->launch(stream);
  EXPECT_TRUE(holds(stream, scratch[0], 1, kLargeBlock));
  first->destroy();
  EXPECT_EQ(pool.trim(), kLargeBlock);
}

TEST_P(Graphs, OutliveTheirPool) {
  std::optional<Pool> pool = new_pool();
  const SortedStream stream = new_stream();
  Graph graph(stream);
  void* scratch = filled_block(*pool, stream, 5, kLargeBlock);
  pool->deallocate(scratch, stream);
  ASSERT_TRUE(graph.end());
  pool.reset();
  graph.launch(stream);
  EXPECT_TRUE(holds(stream, scratch, 5, kLargeBlock));
  graph.destroy();
  static_cast<void>(new_pool());  // Any pool's start or trim returns that memory.
}

TEST_P(Graphs, ThatWereRuinedStillTakeFrees) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  void* before = pool.allocate(kSmallBlock, stream);
  Graph graph(stream);
  void* during = pool.allocate(kLargeBlock, stream);
  graph.ruin();
  pool.deallocate(before, stream);
  pool.deallocate(during, stream);
  EXPECT_FALSE(graph.end());
  graph.destroy();
  // A bare stream's earlier work can be known to be over only once the stream comes again.
  pool.deallocate(pool.allocate(1, stream), stream);
  stream->synchronize();
  EXPECT_TRUE(eventually([&] { return pool.trim(), pool.stats().reserved_bytes == 0; }));
}

TEST_P(Graphs, ThatWereRuinedDoNotFreeABlockUnderEarlierWork) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  const Stream other(device());
  void* block = pool.allocate(kLargeBlock, stream);
  Stall stall(stream);
  queue_fill(stream, block, 1, kLargeBlock);
  Graph graph(stream);
  graph.ruin();
  pool.record_use(block, stream);
  pool.deallocate(block, stream);
  EXPECT_FALSE(graph.end());
  void* next = filled_block(pool, other, 2, kLargeBlock);
  EXPECT_NE(next, block);
  stall.release();
  stream->synchronize();
  EXPECT_TRUE(holds(other, next, 2, kLargeBlock));
}

TEST_P(Graphs, DoNotTakeALaterStreamWithTheSameHandleForTheirOwn) {
  for (const bool is_known : {false, true}) {
    const Pool pool = new_pool();
    const Stream other(device());
    void* block = pool.allocate(kLargeBlock);
    std::optional<Stall> stall;
    {
      const SortedStream stream = new_stream();
      if (is_known) pool.deallocate(pool.allocate(1, stream), stream);
      stall.emplace(stream);
      queue_fill(stream, block, 1, kLargeBlock);
      Graph graph(stream);
      pool.deallocate(block, stream);
      ASSERT_TRUE(graph.end());
    }
    const SortedStream successor = new_stream();
    pool.deallocate(pool.allocate(1, successor), successor);
    successor->synchronize();
    void* next = filled_block(pool, other, 2, kLargeBlock);
    void* after = filled_block(pool, other, 2, kLargeBlock);
    EXPECT_TRUE(stall->is_holding());
    EXPECT_NE(next, block);
    EXPECT_NE(after, block);
  }
}

TEST_P(Graphs, KeepABlockThatADeadStreamHadAlsoUsed) {
  for (const std::size_t bytes : {kSmallBlock, kLargeBlock}) {
    const Pool pool = new_pool();
    const SortedStream stream = new_stream();
    void* block = pool.allocate(bytes, stream);
    pool.record_use(block, Stream(device()));  // The capture will inherit this stream's lane.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    Graph graph(stream);
    queue_fill(stream, block, 1, bytes);
    pool.record_use(block, stream);
    ASSERT_TRUE(graph.end());
    pool.deallocate(block, stream);
    stream->synchronize();
    void* next = filled_block(pool, stream, 2, bytes);
    graph.launch(stream);
    EXPECT_TRUE(holds(stream, next, 2, bytes));
  }
}

TEST_P(Graphs, DoNotTakeAnEarlierGraphsBlockForTheirOwn) {
  const Pool pool = new_pool();
  const Stream stream(device());
  Graph first(stream);
  void* result = pool.allocate(kLargeBlock, stream);
  ASSERT_TRUE(first.end());
  first.destroy();

  Stall stall(stream);
  queue_fill(stream, result, 3, kLargeBlock);
  Graph second(stream);
  pool.deallocate(result, stream);
  ASSERT_TRUE(second.end());
  second.destroy();
  EXPECT_EQ(pool.trim(), 0U);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  stream.synchronize();
  EXPECT_EQ(pool.trim(), kLargeBlock);
}

TEST_P(Graphs, ThatReplaceEachOtherInAnArenaNeedNoMoreMemory) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  const Arena arena = pool.create_arena();
  std::unique_ptr<Graph> current;
  for (std::uint8_t round = 0; round < 8; ++round) {
    auto next = std::make_unique<Graph>(stream);
    arena.share_with_capture(stream);
    void* scratch = filled_block(pool, stream, round, kLargeBlock);
    pool.deallocate(scratch, stream);
    ASSERT_TRUE(next->end());
    current = std::move(next);
    pool.trim();
    current->launch(stream);
    EXPECT_TRUE(holds(stream, scratch, round, kLargeBlock));
    EXPECT_EQ(arena.reserved_bytes(), kLargeBlock);
  }
}

TEST_P(Graphs, CannotChangeTheirArena) {
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  const Arena arena = pool.create_arena();
  EXPECT_TRUE(throws<std::invalid_argument>([&] { arena.share_with_capture(stream); }));
  Graph graph(stream);
  pool.deallocate(pool.allocate(1, stream), stream);
  EXPECT_TRUE(throws<CaptureError>([&] { arena.share_with_capture(stream); }, {"another arena"}));
  EXPECT_TRUE(graph.end());
}

MEMLANE_SCENARIO_IN(Graphs, every_gpu_setting());

}  // namespace
}  // namespace memlane::testing
