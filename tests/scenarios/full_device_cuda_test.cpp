// A GPU that has nothing left: because the pool has taken it all, or because another process has.
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <list>
#include <stdexcept>

#include <memlane/error.hpp>
#include <memlane/growable_memory.hpp>

#include "fake_driver/control.hpp"
#include "kit/chunk.hpp"
#include "kit/process.hpp"
#include "kit/throws.hpp"
#include "scenarios/scenario.hpp"

namespace memlane::testing {
namespace {

/// Plain device memory, until the driver gives no more.
std::list<Chunk> take_all_of(const Device& gpu) {
  std::list<Chunk> hoard;
  for (const std::size_t bytes : {kGiB, 64 * kMiB, 2 * kMiB}) {
    try {
      while (true) hoard.emplace_back(gpu, bytes);
    } catch (const OutOfMemory&) {
      // Smaller ones may still fit.
    }
  }
  return hoard;
}

/// Writes a byte once it has the memory, and keeps that until its input ends.
const Program kNeighbour("neighbour", [] {
  alarm(120);
  const std::list<Chunk> hoard = take_all_of(Device::cuda(0));
  char signal = 0;
  if (hoard.empty() || write(STDIN_FILENO, &signal, 1) != 1) return 1;
  return read(STDIN_FILENO, &signal, 1) == 0 ? 0 : 1;
});

/// A second process that holds all the free memory of cuda:0 while this lives.
class Neighbour {
 public:
  Neighbour() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw std::runtime_error("no socket for the neighbour");
    }
    line_ = ends[0];
    start(ends[1]);
    close(ends[1]);
    char signal = 0;
    EXPECT_EQ(read(line_, &signal, 1), 1) << "the neighbour got no memory";
    // Each process has fake devices of its own, so there this one does the taking as well.
    if (on_fake_driver()) stand_in_ = take_all_of(Device::cuda(0));
  }

  ~Neighbour() {
    close(line_);
    int status = -1;
    if (process_ != 0) waitpid(process_, &status, 0);
    EXPECT_EQ(status, 0) << "the neighbour did not end well";
  }

  Neighbour(const Neighbour&) = delete;
  Neighbour& operator=(const Neighbour&) = delete;

 private:
  void start(int input) {
    std::array<std::string, 3> words = {"memlane_tests",
                                        on_fake_driver() ? "--driver=fake" : "--driver=real",
                                        "--program=neighbour"};
    const std::array<char*, 4> arguments = {words[0].data(), words[1].data(), words[2].data()};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (posix_spawn(&process_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ) !=
        0) {
      process_ = 0;
    }
    posix_spawn_file_actions_destroy(&actions);
  }

  int line_ = -1;
  pid_t process_ = 0;
  std::list<Chunk> stand_in_;
};

/// Everything that needs device memory of its own is made before the device fills up.
class FullDevice : public Scenario {
 protected:
  struct Filled {
    void* pointer;
    std::size_t bytes;
    std::uint8_t value;
  };

  /// Other pools give up their idle memory before a request fails. What earlier tests left there
  /// goes now, so that none turns up once the device is full.
  void SetUp() override {
    Scenario::SetUp();
    if (IsSkipped()) return;
    const Chunk in_the_way(device(), kLargeBlock);
    const std::size_t total = device().mem_info().total;
    ASSERT_TRUE(throws<OutOfMemory>([&] { return Pool(device()).allocate(total); }));
  }

  void add_block(const Pool& pool, const Stream& stream, std::size_t bytes) {
    const auto value = static_cast<std::uint8_t>(blocks_.size() + 1);
    blocks_.push_back({pool.allocate(bytes, stream), bytes, value});
    live_bytes_ += bytes;
    EXPECT_NO_THROW(queue_fill(stream, blocks_.back().pointer, value, bytes));
  }

  void expect_intact(const Pool& pool, const Stream& stream) const {
    QueuedChecks checks(device());
    for (const Filled& block : blocks_)
      checks.queue(stream, block.pointer, block.value, block.bytes);
    stream.synchronize();
    EXPECT_EQ(checks.failures(), 0U);
    EXPECT_EQ(pool.stats().live_bytes, live_bytes_);
  }

  std::vector<Filled> blocks_;
  std::size_t live_bytes_ = 0;
};

TEST_P(FullDevice, ThatThePoolFilledEndsInAPlainError) {
  if (on_fake_driver()) fake::set_free_memory(0, 256 * kMiB);
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  const std::size_t free_before = device().mem_info().free;
  const std::size_t total = device().mem_info().total;

  for (const std::size_t bytes : {free_before / 10, free_before / 100, kLargeBlock, kSmallBlock}) {
    const auto fill_up = [&] {
      while (live_bytes_ <= total) add_block(pool, stream, bytes);
    };
    ASSERT_TRUE(throws<OutOfMemory>(fill_up, {std::to_string(bytes), "cuda:0"}));
  }
  EXPECT_GT(live_bytes_, free_before / 10 * 9);
  expect_intact(pool, stream);

  Filled& first = blocks_.front();
  pool.deallocate(first.pointer, stream);
  first.pointer = filled_block(pool, stream, first.value = 0, first.bytes);
  expect_intact(pool, stream);

  for (const Filled& block : blocks_) pool.deallocate(block.pointer, stream);
  stream->synchronize();
  pool.trim();
  EXPECT_EQ(pool.stats().reserved_bytes, 0U);
  EXPECT_GT(device().mem_info().free, free_before / 100 * 99);
}

TEST_P(FullDevice, ThatANeighbourFilledEndsInAPlainError) {
  constexpr std::size_t kIdle = 64 * kMiB;
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  add_block(pool, stream, kSmallBlock);
  add_block(pool, stream, kLargeBlock);
  pool.deallocate(filled_block(pool, stream, 0, kIdle), stream);
  const std::size_t free_before = device().mem_info().free;
  {
    const Neighbour neighbour;
    // The pool finds out page by page that the first does not fit, and asks before the second.
    for (const std::size_t bytes : {8 * kIdle, kGiB}) {
      EXPECT_TRUE(throws<OutOfMemory>([&] { return pool.allocate(bytes, stream); },
                                      {std::to_string(bytes), "cuda:0"}));
    }
    expect_intact(pool, stream);
    add_block(pool, stream, kIdle / 4);
    expect_intact(pool, stream);
  }
  ASSERT_TRUE(eventually([&] { return device().mem_info().free > free_before / 10 * 9; }));
  add_block(pool, stream, kGiB);
  expect_intact(pool, stream);
}

MEMLANE_SCENARIO_IN(FullDevice, (std::vector<Setting>{{PoolSort::gpu_pages, StreamSort::owned},
                                                      {PoolSort::gpu_pages, StreamSort::bare},
                                                      {PoolSort::gpu_chunks, StreamSort::owned}}));

using FullDeviceUnderPages = FullDevice;

TEST_P(FullDeviceUnderPages, LeavesAPauseAndAGrowableBufferAsTheyWere) {
  constexpr std::size_t kPaused = 32 * kMiB;
  const Pool pool = new_pool();
  const SortedStream stream = new_stream();
  add_block(pool, stream, kPaused);
  pool.pause();
  GrowableMemory growable(kLargeBlock, device(), {.stream = stream, .pool = pool});
  queue_fill(stream, growable.data(), 9, kLargeBlock);
  const std::size_t free_before = device().mem_info().free;
  {
    const Neighbour neighbour;
    EXPECT_TRUE(throws<OutOfMemory>([&] { pool.resume(); }, {"resume"}));
    EXPECT_TRUE(pool.is_paused());
    EXPECT_TRUE(throws<OutOfMemory>([&] { growable.resize(kPaused); }, {"resize"}));
    EXPECT_EQ(growable.size_bytes(), kLargeBlock);
  }
  ASSERT_TRUE(eventually([&] { return device().mem_info().free > free_before / 10 * 9; }));
  pool.resume();
  growable.resize(kPaused);
  live_bytes_ += kPaused;
  expect_intact(pool, stream);
  EXPECT_TRUE(holds(stream, growable.data(), 9, kLargeBlock));
}

MEMLANE_SCENARIO_IN(FullDeviceUnderPages,
                    (std::vector<Setting>{{PoolSort::gpu_pages, StreamSort::owned}}));

}  // namespace
}  // namespace memlane::testing
