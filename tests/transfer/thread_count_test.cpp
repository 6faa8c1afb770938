// The number of threads does not follow the number of tasks, callbacks or streams.
#include <latch>
#include <mutex>

#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

std::ptrdiff_t count_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(CallbackThreads, AreFewWhenTheCallbacksTakeTurns) {
  constexpr std::size_t kCallbacks = 1000;
  std::mutex turn;
  std::size_t calls = 0;
  const std::ptrdiff_t before = count_threads();
  std::vector<Task> followers(kCallbacks);
  for (Task& follower : followers) {
    follower = Task().then([&] {
      const std::lock_guard guard(turn);
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      ++calls;
    });
  }
  for (const Task& follower : followers) follower.wait();
  EXPECT_EQ(calls, kCallbacks);
  EXPECT_LT(count_threads() - before, 50);
}

TEST(CallbackThreads, AreEnoughWhenEachCallbackWaitsForAllTheOthers) {
  constexpr std::ptrdiff_t kCallbacks = 32;
  std::latch together(kCallbacks);
  std::vector<Task> followers(kCallbacks);
  for (Task& follower : followers) follower = Task().then([&] { together.arrive_and_wait(); });
  for (const Task& follower : followers) EXPECT_TRUE(ends_as(follower, TaskStatus::completed));
}

class TaskThreads : public TransferTest {};
MEMLANE_TEST_ON(TaskThreads, gpu_only());

TEST_P(TaskThreads, AreFewHoweverManyStreamsHavePendingTasksAndDroppedBuffers) {
  constexpr std::size_t kStreams = 100;
  const Bytes contents = noise(kKiB, 1);
  const Stream home(device());
  std::vector<DeviceMemory> buffers;
  std::vector<Stream> streams;
  for (std::size_t index = 0; index != kStreams; ++index) {
    buffers.push_back(buffer_of(contents, device(), {.stream = home}));
    streams.emplace_back(device());
  }
  std::vector<Bytes> copies(kStreams, Bytes(kKiB));
  std::vector<Task> tasks(kStreams);
  const DeviceMemory bystander(kKiB, Device::cpu(), {.stream = Stream(Device::cpu())});
  const Stream idle(device());

  Stall stall(home);
  const std::ptrdiff_t before = count_threads();
  for (std::size_t index = 0; index != kStreams; ++index) {
    tasks[index] = buffers[index].copy_to_host_async(
        copies[index], {.stream = streams[index], .background = true});
    buffers[index].reset();
  }
  // A real GPU's streams share a few queues, so one that is idle may be behind a stalled one.
  if (on_fake_driver()) {
    bystander.fill_async(std::byte{1}, {.stream = idle, .background = true}).wait();
  }
  EXPECT_LT(count_threads() - before, 25);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  for (const Task& task : tasks) task.wait();
  for (const Bytes& copy : copies) EXPECT_TRUE(same_bytes(copy, contents));
}

}  // namespace
}  // namespace memlane::testing
