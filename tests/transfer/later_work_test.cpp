// Kernels and events that are queued after an `_async` call follow its task, with no further call.
#include <future>

#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

constexpr std::uint8_t kEarlier = 1;
constexpr std::uint8_t kLater = 2;

class LaterWork : public TransferTest {};
MEMLANE_TEST_ON(LaterWork, every_backend());

TEST_P(LaterWork, AnEventFollowsEveryTask) {
  const std::stop_source never;
  for (const Verb verb : kEveryVerb) {
    for (const bool names_stream : {false, true}) {
      for (const std::stop_token& stop : {std::stop_token(), never.get_token()}) {
        const Job job(verb, place(), 4 * kKiB);
        const Stream stream = names_stream ? Stream(device()) : job.stream();
        behind_a_stall(stream, [&] {
          const Task task = job.start({names_stream ? stream : Stream(), stop});
          stream.record().synchronize();
          EXPECT_EQ(task.status(), TaskStatus::completed) << operation_name(verb);
          EXPECT_TRUE(job.wrote_exactly(4 * kKiB));
        });
      }
    }
  }
}

TEST_P(LaterWork, AKernelSeesAnUploadAndDoesNotSpoilADownload) {
  for (const std::size_t bytes : {kKiB, kLargeCopy}) {
    const Stream stream(device());
    const DeviceMemory buffer(bytes, device(), {.stream = stream});
    const Bytes source(bytes, kEarlier);
    Bytes back(bytes);
    QueuedChecks checks(device());
    buffer.fill(std::byte{0});
    behind_a_stall(stream, [&] {
      const Task upload = buffer.copy_from_host_async(source);
      checks.queue(stream, buffer.data(), kEarlier, bytes);
      const Task download = buffer.copy_to_host_async(back);
      queue_fill(stream, buffer.data(), kLater, bytes);
      stream.synchronize();
    });
    EXPECT_EQ(checks.failures(), 0U);
    EXPECT_TRUE(same_bytes(back, source));
    EXPECT_TRUE(holds(stream, buffer.data(), kLater, bytes));
  }
}

TEST_P(LaterWork, AnUploadReadsWhatEarlierWorkOnItsStreamWrote) {
  const Stream stream(device());
  const DeviceMemory buffer(kKiB, device(), {.stream = stream});
  Bytes source(kKiB, kEarlier);
  behind_a_stall(stream, [&] {
    stream.enqueue([&] { std::ranges::fill(source, kLater); });
    buffer.copy_from_host_async(source).wait();
  });
  EXPECT_TRUE(holds(stream, buffer.data(), kLater, kKiB));
}

class LaterGpuWork : public TransferTest {
 protected:
  /// Starts a copy of `kEarlier` into a buffer, and checks it with a kernel on the buffer's stream.
  static void expect_seen_on_own_stream(const Stream& stalled,
                                        const std::function<Task(const DeviceMemory&)>& copy) {
    const DeviceMemory target(kKiB, device(), {.stream = Stream(device())});
    target.fill(std::byte{0});
    QueuedChecks checks(device());
    behind_a_stall(stalled, [&] {
      const Task task = copy(target);
      checks.queue(target.stream(), target.data(), kEarlier, kKiB);
      task.wait();
      target.stream().synchronize();
    });
    EXPECT_EQ(checks.failures(), 0U);
  }

  const Bytes earlier_ = Bytes(kKiB, kEarlier);
};
MEMLANE_TEST_ON(LaterGpuWork, gpu_only());

TEST_P(LaterGpuWork, FollowsOnTheOtherBuffersStreamWhenNoneIsNamed) {
  for (const Device& from : {device(), Device::cpu()}) {
    const DeviceMemory source = buffer_of(earlier_, from, {.stream = Stream(from)});
    expect_seen_on_own_stream(source.stream(), [&](const DeviceMemory& target) {
      return source.copy_into_async(target);
    });
  }
}

TEST_P(LaterGpuWork, FollowsATaskOnACpuStream) {
  const Stream named(Device::cpu());
  expect_seen_on_own_stream(named, [&](const DeviceMemory& target) {
    return target.copy_from_host_async(earlier_, {.stream = named});
  });
}

TEST_P(LaterGpuWork, FollowsATaskThatFollowsABackgroundOne) {
  const DeviceMemory relay(kKiB, device(), {.stream = Stream(device())});
  expect_seen_on_own_stream(relay.stream(), [&](const DeviceMemory& target) {
    relay.copy_from_host_async(earlier_, kInBackground).detach();
    return target.copy_from_async(relay, 0, 0, kKiB);
  });
}

TEST_P(LaterGpuWork, CostsNoWaitWhenTheGpuCanDoItAll) {
  Mirror mirror(place(), 8 * kKiB, 1);
  const DeviceMemory pinned = buffer_of(earlier_, device(), {.kind = MemoryKind::pinned});
  mirror.buffer.copy_from(mirror.buffer, 0, 1, 4 * kKiB);  // The pool now has the scratch memory.
  mirror.expect_copy(mirror.model, 0, 1, 4 * kKiB);
  Stall stall(mirror.buffer.stream());
  mirror.buffer.copy_from_async(pinned, 0, 0, kKiB);
  mirror.buffer.copy_from_async(mirror.buffer, 0, 1, 4 * kKiB);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  mirror.buffer.stream().record().synchronize();
  mirror.expect_copy(earlier_, 0, 0, kKiB);
  mirror.expect_copy(mirror.model, 0, 1, 4 * kKiB);
  EXPECT_TRUE(mirror.matches());
}

TEST_P(LaterGpuWork, AnotherThreadCanStopACallThatBlocks) {
  const Job job(Verb::upload, place(), 4 * kKiB);
  const std::stop_source stop;
  const Stall stall(job.stream());
  auto call = std::async(std::launch::async, [&] { return job.start({.stop = stop.get_token()}); });
  EXPECT_EQ(call.wait_for(std::chrono::milliseconds(5)), std::future_status::timeout);
  stop.request_stop();
  EXPECT_EQ(call.get().status(), TaskStatus::cancelled);
  EXPECT_TRUE(stall.is_holding());
  EXPECT_TRUE(job.wrote_exactly(0));
}

TEST_P(LaterGpuWork, WorkOnACpuStreamIsRefusedACallThatWouldWaitForIt) {
  const Stream own(Device::cpu());
  const Job job(Verb::upload, place(), 4 * kKiB);
  own.enqueue([&] { EXPECT_THROW(static_cast<void>(job.start({own})), std::logic_error); });
  own.synchronize();
  EXPECT_TRUE(job.wrote_exactly(0));
}

}  // namespace
}  // namespace memlane::testing
