// Transfers under shared streams, forked captures, full pools and unrelated stalls.
#include <sys/resource.h>

#include <chrono>
#include <future>
#include <thread>

#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBytes = 4 * kKiB;

class GpuTasks : public TransferTest {};
MEMLANE_TEST_ON(GpuTasks, gpu_only());

class AnyTasks : public TransferTest {};
MEMLANE_TEST_ON(AnyTasks, every_backend());

TEST_P(GpuTasks, AWriteFollowsReadsThatTwoThreadsStartedOnOneStream) {
  constexpr std::size_t kCopies = kBytes;
  const ScopedSettings settings(kWithoutKernels);  // One call for each copy: a slow start.
  const Stream shared(device());
  const DeviceMemory source(kCopies, device(), {.stream = Stream(device())});
  const DeviceMemory first(kCopies, device(), {.stream = shared});
  const DeviceMemory second(kBytes, Device::cpu(), {.stream = Stream(Device::cpu())});
  std::vector<Copy> copies;
  copies.reserve(kCopies);
  for (std::size_t i = 0; i < kCopies; ++i) copies.push_back({first.view(i, 1), source.view(i, 1)});

  for (auto delay = 250us; delay <= 64ms; delay *= 4) {
    source.fill(std::byte{1});
    Stall stall(second.stream());
    std::jthread other([&] { copy_batch_async(copies, {.stream = shared, .background = true}); });
    std::this_thread::sleep_for(delay);
    const Task read =
        second.copy_from_async(source, 0, 0, kBytes, {.stream = shared, .background = true});
    other.join();
    const Task write = source.fill_async(std::byte{2}, kInBackground);
    EXPECT_FALSE(write.wait_for(50ms)) << "it overtook a pending read";
    stall.release();
    read.wait();
    write.wait();
    ASSERT_TRUE(holds(second.stream(), second.data(), 1, kBytes));
    shared.synchronize();
  }
}

TEST_P(GpuTasks, ConflictingTasksOnTwoStreamsOfOneGraphKeepTheirOrder) {
  for (const bool buffer_is_in_graph : {true, false}) {
    SCOPED_TRACE(buffer_is_in_graph);
    const Stream origin(device());
    const Stream branch(device());
    const DeviceMemory middle(kBytes, device(), {.stream = buffer_is_in_graph ? branch : Stream{}});
    const DeviceMemory result(kBytes, device());
    Graph graph(origin);
    branch.wait(origin.record());
    middle.fill_async(std::byte{2}, {.stream = branch});
    middle.copy_into_async(result, {.stream = origin});
    if (buffer_is_in_graph) origin.wait(branch.record());
    // Nothing else joins the branch, so the capture ends only if the copy follows the fill.
    EXPECT_TRUE(graph.end());
  }
}

TEST_P(GpuTasks, AnOverlappingCopyStartsWithoutWaitingWhenThePoolIsFull) {
  const Stream stream(device());
  const DeviceMemory buffer(8 * kMiB, device(), {.stream = stream});
  const Pool pool = device().pool();
  pool.trim();
  pool.set_limit(pool.stats().reserved_bytes);
  Stall stall(stream);
  const Task task = buffer.copy_from_async(buffer, 0, 1, 7 * kMiB, kInBackground);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  task.wait();
  pool.set_limit(std::nullopt);
}

TEST_P(AnyTasks, AnOwnerIsReleasedWhileAnUnrelatedTaskIsStalled) {
  const Stream slow(device());
  const Stream quick(device());
  const Stream home(device());
  Stall long_stall(slow);
  DeviceMemory(kBytes, device(), {.stream = home}).fill_async(std::byte{1}, {.stream = slow});

  auto owner = std::make_shared<Bytes>(kBytes);
  const std::weak_ptr<Bytes> watcher = owner;
  void* pointer = owner->data();
  Stall short_stall(quick);
  const Task task = MemoryView::borrow(pointer, kBytes, Device::cpu(), {.owner = std::move(owner)})
                        .fill_async(std::byte{1}, {.stream = quick, .background = true});
  short_stall.release();
  task.wait();
  EXPECT_TRUE(eventually([&] { return watcher.expired(); }));
  EXPECT_TRUE(long_stall.is_holding());
}

TEST_P(AnyTasks, MemoryIsReusedWhileAnUnrelatedTaskIsStalled) {
  constexpr std::size_t kLimit = 64 * kMiB;
  const Stream slow(device());
  const Stream quick(device());
  const Stream home(device());
  const Pool pool(device(), {.limit = kLimit});
  Stall long_stall(slow);
  DeviceMemory(kBytes, device(), {.stream = home}).fill_async(std::byte{1}, {.stream = slow});

  DeviceMemory large(kLimit, device(), {.stream = home, .pool = pool});
  Stall short_stall(quick);
  const Task task = large.fill_async(std::byte{1}, 0, kBytes, {.stream = quick});
  large.reset();
  short_stall.release();
  task.wait();
  DeviceMemory(kLimit, device(), {.stream = home, .pool = pool}).fill(std::byte{2}, 0, kBytes);
  EXPECT_TRUE(long_stall.is_holding());
}

TEST(FileTasks, MoreMayBePendingOnOneFileThanThereAreDescriptors) {
  constexpr std::size_t kTensors = 1500;
  const TemporaryFile file(noise(kTensors, 1));
  EXPECT_TRUE(is_clean(run_forked([&] {
    const rlimit usual{1024, 1024};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
    const Stream stream(Device::cpu());
    const DeviceMemory weights(kTensors, Device::cpu(), {.stream = stream});
    Stall stall(stream);
    for (std::size_t i = 0; i < kTensors; ++i) weights.copy_from_file_async(file.path(), i, i, 1);
    stall.release();
    stream.synchronize();
    EXPECT_TRUE(contains(weights, noise(kTensors, 1)));
  })));
}

TEST(FileTasks, OneCancelledBeforeTheCallLeavesNoFile) {
  const TemporaryFile file;
  const DeviceMemory buffer(kBytes, Device::cpu());
  std::stop_source stop;
  stop.request_stop();
  EXPECT_THROW(buffer.copy_to_file(file.path(), {.stop = stop.get_token()}), Cancelled);
  EXPECT_FALSE(std::filesystem::exists(file.path()));
}

TEST(WorkOnACpuStream, IsRefusedABlockingCallWithATokenOnItsOwnBuffer) {
  const Stream own(Device::cpu());
  const DeviceMemory source(kBytes, Device::cpu(), {.stream = own});
  const DeviceMemory target(kBytes, Device::cpu(), {.stream = Stream(Device::cpu())});
  std::stop_source stop;
  std::promise<void> returned;
  own.enqueue([&] {
    EXPECT_THROW(target.copy_from(source, 0, 0, kBytes), std::logic_error);
    EXPECT_THROW(target.copy_from(source, 0, 0, kBytes, {.stop = stop.get_token()}),
                 std::logic_error);
    returned.set_value();
  });
  EXPECT_EQ(returned.get_future().wait_for(20s), std::future_status::ready);
  stop.request_stop();
  own.synchronize();
}

TEST(WorkOnACpuStream, DoesNotLoseACopyInSilenceByDroppingItsHandle) {
  const Outcome outcome = run_forked([] {
    const Stream stream(Device::cpu());
    const DeviceMemory buffer(kBytes, Device::cpu(), {.stream = stream});
    const Bytes host(kBytes, 2);
    buffer.fill(std::byte{1});
    stream.enqueue([&] { buffer.copy_from_host_async(host); });
    stream.synchronize();
    stream.synchronize();
  });
  EXPECT_NE(outcome.output.find("cannot wait for a task"), std::string::npos) << outcome.output;
}

TEST(FileTasks, DroppingAWriteWaitsForIt) {
  const TemporaryFile file;
  const Mirror source(ordinary_host(), kBytes, 1);
  behind_a_stall(source.buffer.stream(), [&] {
    source.buffer.copy_to_file_async(file.path());
    EXPECT_TRUE(same_bytes(file.read(), source.model));
  });
}

TEST_P(AnyTasks, ACallbacksTaskIsPartOfTheChain) {
  Mirror target(place(), kBytes, 1);
  const std::stop_source stop;
  Stall stall(target.buffer.stream());
  const Task filled = Task().then([&] { return target.buffer.fill_async(std::byte{2}); });
  const Task stopped = Task().then(
      [&] { return target.buffer.fill_async(std::byte{3}, {.stop = stop.get_token()}); });
  stop.request_stop();
  EXPECT_TRUE(ends_as(stopped, TaskStatus::cancelled));
  EXPECT_FALSE(filled.wait_for(10ms));
  stall.release();
  filled.wait();
  target.expect_fill(std::byte{2}, 0, kBytes);
  EXPECT_TRUE(target.matches());
}

TEST_P(GpuTasks, OnTheDefaultStreamLeaveABlockingStreamsCaptureValid) {
  const DeviceMemory buffer(kBytes, device());
  const ForeignStream blocking(device(), true);
  Graph graph(blocking.handle());
  EXPECT_THROW(buffer.fill_async(std::byte{1}), CaptureError);
  EXPECT_THROW(buffer.copy_from_host_async(Bytes(kBytes).data(), 0, 1), CaptureError);
  EXPECT_THROW(buffer.fill_async(std::byte{1}, {.stream = blocking.handle()}), CaptureError);
  EXPECT_TRUE(graph.end());
}

}  // namespace
}  // namespace memlane::testing
