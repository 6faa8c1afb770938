// Transfers and tasks, while each host allocation, system call and driver call fails in turn.
#include <atomic>
#include <cstdio>
#include <list>

#include "kit/graph.hpp"
#include "kit/process.hpp"
#include "transfer/fault_checks.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kSmallJob = 4 * Job::kRowBytes;
/// The least that is staged both ways, and shared among threads.
constexpr std::size_t kStagedJob = 512 * kKiB;

/// Holds up a stream for a moment only, because a call that finds no memory may wait instead.
void delay(const Stream& stream) {
  stream.enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
}

class TransferFaults : public TransferTest {
 protected:
  /// `transfer` writes all its bytes and no others, or else throws and works the next time.
  static void sweep_job(Verb verb, std::size_t bytes,
                        const std::function<void(const Job&)>& transfer,
                        std::span<const Fault> faults) {
    SCOPED_TRACE(::testing::Message() << operation_name(verb) << " of " << bytes);
    const Job job(verb, place(), bytes);
    const auto round = [&](Trial& trial) {
      if (!trial.attempt([&] { transfer(job); })) transfer(job);
      EXPECT_TRUE(job.wrote_exactly(bytes));
      job.undo();
    };
    expect_recovery(device(), round, faults);
  }
};
MEMLANE_TEST_ON(TransferFaults, every_backend());

TEST_P(TransferFaults, SmallBlockingCallsAndTasks) {
  const Stream other(device());
  const auto both = [&](const Job& job) {
    job.run();
    {
      const Spared spared;
      EXPECT_TRUE(job.wrote_exactly(kSmallJob));
      job.undo();
    }
    job.start({.stream = other}).wait();
  };
  for (const Verb verb : kEveryVerb) sweep_job(verb, kSmallJob, both, kRecoverableFaults);
}

// The driver's calls in these are failed in driver_cuda_test.cpp.
TEST_P(TransferFaults, LargeOnesOnTheLibrarysThreads) {
  const std::stop_source never;
  const auto run = [&](const Job& job) {
    job.run({.stop = never.get_token(), .background = true});
  };
  for (const Verb verb : {Verb::upload, Verb::download}) {
    sweep_job(verb, kStagedJob, run, kHostFaults);
  }
}

TEST_P(TransferFaults, CopiesThroughScratchAndTheRing) {
  constexpr std::size_t kRows = 8;
  const auto rows = [](const Mirror& mirror, std::size_t offset) {
    return StridedView::pitched(mirror.buffer.view(offset, kRows * 20), 10, {kRows, 20});
  };
  expect_recovery(device(), [&](Trial& trial) {
    const Mirror host(ordinary_host(), kSmallJob, 1);
    Mirror target(place(), kSmallJob, 2);
    const std::array<Copy, 2> batch = {{{target.buffer.view(0, 200), host.buffer.view(3, 200)},
                                        {target.buffer.view(200, 824), host.buffer.view(0, 824)}}};
    // The batch comes first, so that a second try moves the same bytes as the first.
    const auto transfer = [&] {
      copy_batch(batch);
      target.buffer.copy_from(target.buffer, 500, 501, 400);
      rows(target, 5).copy_from(rows(target, 0));
      rows(target, 300).copy_from(rows(host, 0));
    };
    if (!trial.attempt(transfer)) transfer();
    target.expect_copy(host.model, 3, 0, 200);
    target.expect_copy(host.model, 0, 200, 824);
    target.expect_copy(target.model, 500, 501, 400);
    for (std::size_t at = 0; at != kRows * 20; at += 20) {
      target.expect_copy(target.model, at, 5 + at, 10);
      target.expect_copy(host.model, at, 300 + at, 10);
    }
    EXPECT_TRUE(target.matches());
  });
}

TEST_P(TransferFaults, RawCopiesThatWereQueuedArrive) {
  const std::size_t bytes = on_gpu() ? kSmallJob : kStagedJob;
  const Mirror source(place(), bytes, 1);
  expect_recovery(device(), [&](Trial& trial) {
    Mirror target(place(), bytes + 30, 2);
    const Stream stream = target.buffer.stream();
    const std::array<raw::Copy, 2> batch = {
        {{target.at(0), source.at(7), 10}, {target.at(10), source.at(99), 10}}};
    const auto transfer = [&] {
      raw::memcpy_async(target.at(30), source.at(0), bytes, stream);
      raw::memcpy_batch_async(batch, stream);
      raw::memcpy_htod(target.at(20), source.model.data(), 10);
      stream.synchronize();
    };
    if (!trial.attempt(transfer)) transfer();
    target.expect_copy(source.model, 0, 30, bytes);
    target.expect_copy(source.model, 7, 0, 10);
    target.expect_copy(source.model, 99, 10, 10);
    target.expect_copy(source.model, 0, 20, 10);
    EXPECT_TRUE(target.matches());
  });
}

TEST_P(TransferFaults, AContinuationRunsIfAndOnlyIfItWasAccepted) {
  const Job first(Verb::fill, place(), kSmallJob);
  const Job second(Verb::copy, place(), kSmallJob);
  const auto round = [&](Trial& trial) {
    first.undo();
    second.undo();
    const auto runs = std::make_shared<std::atomic<int>>(0);
    delay(first.stream());
    const Task task = first.start_in_background();
    std::optional<Task> follower;
    const bool succeeded = trial.attempt([&] {
      follower = task.then([runs, &second] {
        ++*runs;
        delay(second.stream());
        return second.start_in_background();
      });
      follower->wait();
    });
    task.then([] {}).wait();
    EXPECT_TRUE(eventually([&] { return runs.use_count() == 1; }));
    EXPECT_EQ(*runs, follower ? 1 : 0);
    EXPECT_TRUE(first.wrote_exactly(kSmallJob));
    if (!succeeded) second.run();
    EXPECT_TRUE(second.wrote_exactly(kSmallJob));
  };
  expect_recovery(device(), round, kHostFaults);
}

TEST_P(TransferFaults, ACancelledTaskWritesNothingAndIsFollowed) {
  expect_recovery(device(), [&](Trial& trial) {
    const Job job(Verb::fill, place(), kSmallJob);
    Stall stall(job.stream());
    const std::stop_source stop;
    const Task task = job.start_in_background({.stop = stop.get_token()});
    std::atomic<TaskStatus> seen = TaskStatus::pending;
    const Task follower = task.then([&](TaskStatus status) { seen = status; });
    EXPECT_TRUE(trial.attempt([&] {
      stop.request_stop();
      follower.wait();
      EXPECT_ANY_THROW(task.wait());
    }));
    EXPECT_EQ(seen, TaskStatus::cancelled);
    stall.release();
    job.stream().synchronize();
    EXPECT_TRUE(job.wrote_exactly(0));
  });
}

TEST_P(TransferFaults, DroppedMemoryOutlastsItsTasks) {
  const std::stop_source never;
  for (const bool is_borrowed : {false, true}) {
    expect_recovery(device(), [&](Trial& trial) {
      const Bytes bytes = noise(kSmallJob, 1);
      const Stream home(device());
      Mirror target(place(), kSmallJob, 2);
      MemoryView source = buffer_of(bytes, device(), {.stream = home});
      std::atomic<bool> is_freed = false;
      if (is_borrowed) {
        const std::shared_ptr<void> owner(nullptr, [&is_freed, source](void* /*none*/) mutable {
          const Spared spared;
          queue_fill(source.stream(), source.data(), 0, kSmallJob);
          source.reset();
          is_freed = true;
        });
        source = MemoryView::borrow(source.data(), kSmallJob, device(), {.owner = owner});
      }
      delay(target.buffer.stream());
      const Task task = target.buffer.copy_from_async(
          source, 0, 0, kSmallJob, {.stop = never.get_token(), .background = true});
      EXPECT_TRUE(trial.attempt([&] { source.reset(); }));
      const DeviceMemory successor = buffer_of(Bytes(kSmallJob), device(), {.stream = home});
      EXPECT_TRUE(eventually([&] { return task.ready() && is_freed == is_borrowed; }));
      // A failed driver call may have been the task's own.
      if (task.status() == TaskStatus::failed) return;
      target.model = bytes;
      EXPECT_TRUE(target.matches());
    });
  }
}

TEST_P(TransferFaults, ACaptureSurvivesThem) {
  if (!on_gpu()) GTEST_SKIP() << "the cpu has no graphs";
  expect_recovery(device(), [&](Trial& trial) {
    const Job job(Verb::batch, place(), kSmallJob);
    Graph graph(job.stream());
    if (!trial.attempt([&] { static_cast<void>(job.start()); })) static_cast<void>(job.start());
    ASSERT_TRUE(graph.end());
    graph.launch(job.stream());
    job.stream().synchronize();
    EXPECT_TRUE(job.wrote_exactly(kSmallJob));
  });
}

/// Opens a device, and makes what the library makes only once.
void use_for_the_first_time(const Bytes& sent, Bytes& received) {
  const Device device = Device::cuda(0);
  const DeviceMemory buffer(sent.size(), device, {.stream = Stream(device)});
  buffer.copy_from_host_async(sent).then([](const Task& upload) { upload.wait(); }).wait();
  buffer.copy_to_host(received);
}

/// Each round is a process of its own, forked while the library is untouched.
const Program kFirstUse("faults_at_first_use", [] {
  set_transfer_settings(kSmallRing);
  const Bytes sent(32 * kKiB, 7);
  for (const Fault& fault : kRecoverableFaults) {
    // Forks are dear, and the other sweeps have these.
    if (fault.lasting && fault.what != Failing::system_call) continue;
    for (std::size_t k = 1;; ++k) {
      const Outcome outcome = run_forked([&] {
        // A driver that fails to start is not tried again.
        if (fault.what == Failing::driver_call) static_cast<void>(gpu_count());
        Bytes received(sent.size());
        Trial trial(fault, k);
        if (!trial.attempt([&] { use_for_the_first_time(sent, received); })) {
          use_for_the_first_time(sent, received);
        }
        EXPECT_TRUE(same_bytes(received, sent));
        if (trial.struck().empty()) std::puts("no fault");
      });
      EXPECT_EQ(outcome.status, 0) << fault << " number " << k << ": " << outcome.output;
      if (outcome.status != 0) return 1;
      if (outcome.output.ends_with("no fault\n")) break;
    }
  }
  return 0;
});

/// What these calls held is lost, so they get a process of their own.
const Program kFailingCleanup("failing_cleanup", [] {
  const Device device = Device::cuda(0);
  const Bytes sent = noise(kSmallJob, 1);
  std::list<Bytes> destinations;  // A pin that was not undone must not meet other memory.
  const std::size_t faults = sweep({Failing::cleanup}, [&](Trial& trial) {
    Bytes& received = destinations.emplace_back(8 * kKiB);
    const auto use = [&](bool pins) {
      const DeviceMemory buffer(kSmallJob, device, {.stream = Stream(device)});
      const ScopedPin pin(received.data(), pins ? kSmallJob : 0, device);
      buffer.copy_from_host(sent);
      buffer.copy_to_host_async(received.data(), 0, kSmallJob).wait();
    };
    if (!trial.attempt([&] { use(true); })) use(false);
    EXPECT_TRUE(same_bytes({received.data(), kSmallJob}, sent));
  });
  return faults > 0 && !::testing::Test::HasFailure() ? 0 : 1;
});

using ProcessFaults = FakeDriverTest;

TEST_F(ProcessFaults, AtFirstUseLeaveTheLibraryUsable) {
  if (kUnderTsan) GTEST_SKIP() << "its forks are too slow under ThreadSanitizer";
  EXPECT_TRUE(is_clean(kFirstUse.run()));
}

TEST_F(ProcessFaults, InCleaningUpLoseNoBytes) {
  const Outcome outcome = kFailingCleanup.run();
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

}  // namespace
}  // namespace memlane::testing
