// What follows a task, and what a stop request leaves behind.
#include "kit/throws.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

constexpr std::size_t kBytes = 4 * kKiB;

class TaskOrder : public TransferTest {};
MEMLANE_TEST_ON(TaskOrder, every_backend());

TEST_P(TaskOrder, RandomOperationsOnAnyStreamsActInTheOrderOfTheirCalls) {
  for (std::size_t seed = 1; seed <= 10; ++seed) {
    std::minstd_rand random(seed);
    const std::stop_source never;
    const Bytes host = noise(kBytes, seed);
    std::vector<Stream> streams = {{}, Stream(device()), Stream(device())};
    for (const Device& other : Device::all()) streams.emplace_back(other);
    std::vector<Mirror> mirrors;
    for (const MemoryKind memory : {MemoryKind::device, MemoryKind::pinned, MemoryKind::host}) {
      mirrors.emplace_back(Endpoint{device(), memory}, kBytes, 10 + mirrors.size());
    }
    std::vector<Task> tasks;
    Stall stall(streams[1]);
    for (int step = 0; step < 90; ++step) {
      // A call that is not in the background may block, so those come once the stall is over.
      if (step == 60) {
        ASSERT_TRUE(stall.is_holding());
        stall.release();
      }
      Mirror& to = mirrors[random() % mirrors.size()];
      const Mirror& from = mirrors[random() % mirrors.size()];
      const std::size_t bytes = 1 + random() % (kBytes / 2);
      const std::size_t offset = random() % (kBytes / 2);
      const std::size_t from_offset = random() % (kBytes / 2);
      const TransferOptions options = {streams[random() % streams.size()],
                                       random() % 4 == 0 ? never.get_token() : std::stop_token(),
                                       step < 60 || random() % 2 == 0};
      if (step % 4 == 0) {
        tasks.push_back(to.buffer.fill_async(std::byte(step), offset, bytes, options));
        to.expect_fill(std::byte(step), offset, bytes);
      } else if (step % 4 == 1) {
        tasks.push_back(to.buffer.copy_from_host_async(host.data(), offset, bytes, options));
        to.expect_copy(host, 0, offset, bytes);
      } else {
        tasks.push_back(
            to.buffer.copy_from_async(from.buffer, from_offset, offset, bytes, options));
        to.expect_copy(from.model, from_offset, offset, bytes);
      }
    }
    for (const Task& task : tasks) task.wait();
    for (const Mirror& mirror : mirrors) EXPECT_TRUE(mirror.matches()) << "seed " << seed;
  }
}

TEST_P(TaskOrder, TasksOfOneStreamRunInOrder) {
  const Stream stream(device());
  const DeviceMemory first(kBytes, device(), {.stream = stream});
  const Mirror second(place(), kBytes, 1, stream);
  const DeviceMemory third(kBytes, device(), {.stream = stream});
  // The library cannot know that these two are the same memory.
  const MemoryView alias = MemoryView::borrow(first.data(), kBytes, device(), {.stream = stream});
  Bytes relay(kBytes);
  Stall stall(stream);
  const Task download = second.buffer.copy_to_host_async(relay, kInBackground);
  const Task upload = first.copy_from_host_async(relay, kInBackground);
  const Task copy = alias.copy_into_async(third, kInBackground);
  stall.release();
  copy.wait();
  EXPECT_TRUE(download.ready() && upload.ready());
  EXPECT_TRUE(contains(third, second.model));
}

TEST_P(TaskOrder, BlockingAndRawCallsFollowTheTasksOfTheirStream) {
  const Stream stream = device().default_stream();
  const DeviceMemory buffer(kBytes, device());
  Bytes back(kBytes);
  const std::vector<std::function<void()>> downloads = {
      [&] { buffer.copy_to_host(back); },
      [&] { buffer.copy_to_host(back, {.stream = Stream(device())}); },
      [&] { raw::memcpy(back.data(), buffer.data(), kBytes); },
      [&] {
        raw::memcpy_batch(std::array{raw::Copy{back.data(), buffer.data(), kBytes}});
      },
      [&] {
        raw::memcpy_async(back.data(), buffer.data(), kBytes, stream);
        stream.synchronize();
      },
      [&] {
        stream.synchronize();
        back = read_back(Stream(device()), buffer.data(), kBytes);
      }};
  for (std::size_t index = 0; index < downloads.size(); ++index) {
    const Bytes source = noise(kBytes, index);
    behind_a_stall(stream, [&] {
      const Task upload = buffer.copy_from_host_async(source, kInBackground);
      downloads[index]();
      EXPECT_TRUE(same_bytes(back, source)) << "download " << index;
    });
  }
}

TEST_P(TaskOrder, TasksThatDoNotConflictDoNotWaitForEachOther) {
  const Mirror mirror(place(), 2 * kBytes, 1);
  const Stream stalled(device());
  const TransferOptions elsewhere = {.stream = Stream(device())};
  Bytes first(kBytes);
  Bytes second(kBytes);
  Stall stall(stalled);
  const Task reader = mirror.buffer.copy_to_host_async(first.data(), 0, kBytes,
                                                       {.stream = stalled, .background = true});
  mirror.buffer.copy_to_host_async(second.data(), 0, kBytes, elsewhere).wait();
  mirror.buffer.fill(std::byte{1}, kBytes, kBytes, elsewhere);
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  reader.wait();
  EXPECT_TRUE(same_bytes(first, std::span(mirror.model).first(kBytes)));
  EXPECT_TRUE(same_bytes(second, first));
}

TEST_P(TaskOrder, AStreamCanWaitForATask) {
  for (const bool from_host : {true, false}) {
    const Mirror mirror(place(), kBytes, 1);
    const Bytes host(kBytes, 7);
    const Stream other(device());
    QueuedChecks checks(device());
    behind_a_stall(mirror.buffer.stream(), [&] {
      const Task task = from_host ? mirror.buffer.copy_from_host_async(host, kInBackground)
                                  : mirror.buffer.fill_async(std::byte{7});
      other.wait(task);
      checks.queue(other, mirror.at(0), 7, kBytes);
      other.synchronize();
    });
    EXPECT_EQ(checks.failures(), 0U) << from_host;
  }
}

TEST_P(TaskOrder, BufferOperationsFollowItsTasks) {
  const Bytes source = noise(kBytes, 1);
  const DeviceMemory buffer(kBytes, device());
  const Stream side(device());
  behind_a_stall(side, [&] {
    const Task upload = buffer.copy_from_host_async(source, {.stream = side, .background = true});
    EXPECT_TRUE(contains(buffer.copy(), source));
  });
}

class Cancelling : public TransferTest {
 protected:
  /// Stops a task at its first progress. False if it ran to its end all the same.
  static bool stop_on_progress(const std::function<Task(const TransferOptions&)>& start,
                               const std::function<void(std::size_t)>& check_prefix) {
    const std::stop_source stop;
    const Task task = start({.stop = stop.get_token(), .background = true});
    // On a busy machine, a thread that wakes gets a core sooner than one that yields.
    while (task.bytes_done() == 0 && !task.ready()) {
      std::this_thread::sleep_for(std::chrono::microseconds(1));
    }
    stop.request_stop();
    try {
      task.wait();
      EXPECT_EQ(task.bytes_done(), task.size_bytes());
    } catch (const Cancelled& cancelled) {
      EXPECT_EQ(cancelled.bytes_done(), task.bytes_done());
      EXPECT_GT(task.bytes_done(), 0U);
    }
    check_prefix(task.bytes_done());
    return task.bytes_done() < task.size_bytes();
  }

  /// A stop request races with the task, so this tries again until one has come in time.
  static void expect_exact_prefix(Verb verb, std::size_t bytes) {
    EXPECT_TRUE(eventually([&] {
      const Job job(verb, place(), bytes);
      return stop_on_progress([&](const TransferOptions& options) { return job.start(options); },
                              [&](std::size_t done) { EXPECT_TRUE(job.wrote_exactly(done)); });
    })) << operation_name(verb)
        << " never stopped midway";
  }
};
MEMLANE_TEST_ON(Cancelling, every_backend());

TEST_P(Cancelling, BeforeTheCallWritesNothing) {
  const std::stop_source stop;
  stop.request_stop();
  for (const Verb verb : kEveryVerb) {
    const Job job(verb, place(), kBytes);
    const Task task = job.start({.stop = stop.get_token()});
    EXPECT_TRUE(ends_as(task, TaskStatus::cancelled));
    EXPECT_TRUE(throws<Cancelled>([&] { task.wait(); }, {operation_name(verb), "4096"}));
    EXPECT_TRUE(throws<Cancelled>([&] { job.stream().wait(task); }));
    EXPECT_TRUE(throws<Cancelled>([&] { job.run({.stop = stop.get_token()}); }));
    EXPECT_EQ(task.bytes_done(), 0U);
    job.stream().synchronize();
    EXPECT_TRUE(job.wrote_exactly(0));
  }
}

TEST_P(Cancelling, EndsAPendingTaskWhileItsStreamIsStalled) {
  for (const Verb verb : kEveryVerb) {
    const Job job(verb, place(), kBytes);
    const std::stop_source stop;
    Stall stall(job.stream());
    const Task task = job.start_in_background({.stop = stop.get_token()});
    const Task follower =
        task.then([](TaskStatus status) { EXPECT_EQ(status, TaskStatus::cancelled); });
    EXPECT_FALSE(task.wait_for(std::chrono::milliseconds(1)));
    EXPECT_EQ(task.status(), TaskStatus::pending);
    stop.request_stop();
    EXPECT_TRUE(ends_as(task, TaskStatus::cancelled));
    follower.wait();
    ASSERT_TRUE(stall.is_holding()) << operation_name(verb);
    stall.release();
    job.stream().synchronize();
    EXPECT_TRUE(job.wrote_exactly(0));
  }
}

TEST_P(Cancelling, EndsABlockingCallWhileItsStreamIsStalled) {
  const Job job(Verb::upload, place(), kBytes);
  const std::stop_source stop;
  const Stall stall(job.stream());
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    stop.request_stop();
  });
  EXPECT_THROW(job.run({.stop = stop.get_token()}), Cancelled);
  EXPECT_TRUE(stall.is_holding());
  EXPECT_TRUE(job.wrote_exactly(0));
}

TEST_P(Cancelling, FreesLaterOperationsFromTheWait) {
  const Job job(Verb::upload, place(), kBytes);
  const Stream stalled(device());
  const std::stop_source stop;
  const Stall stall(stalled);
  const Task cancelled = job.start_in_background({stalled, stop.get_token()});
  const Task later = job.start_in_background();
  stop.request_stop();
  later.wait();
  job.run();
  EXPECT_TRUE(stall.is_holding());
  EXPECT_TRUE(job.wrote_exactly(kBytes));
}

TEST_P(Cancelling, KeepsTheOrderOfTheTasksAroundIt) {
  Mirror mirror(place(), kBytes, 1);
  const Bytes host = noise(kBytes, 2);
  const Stream stalled(device());
  const std::stop_source stop;
  behind_a_stall(stalled, [&] {
    const Task first =
        mirror.buffer.copy_from_host_async(host, {.stream = stalled, .background = true});
    const Task second =
        mirror.buffer.fill_async(std::byte{2}, {.stop = stop.get_token(), .background = true});
    const Task third = mirror.buffer.fill_async(std::byte{3}, 0, 100, kInBackground);
    stop.request_stop();
    third.wait();
  });
  mirror.buffer.fill(std::byte{4}, 0, 1);
  mirror.model = host;
  mirror.expect_fill(std::byte{3}, 0, 100);
  mirror.expect_fill(std::byte{4}, 0, 1);
  EXPECT_TRUE(mirror.matches());
}

TEST_P(Cancelling, AfterTheEndChangesNothing) {
  for (const Verb verb : kEveryVerb) {
    const Job job(verb, place(), kBytes);
    const std::stop_source stop;
    const Task task = job.start({.stop = stop.get_token()});
    task.wait();
    stop.request_stop();
    EXPECT_EQ(task.status(), TaskStatus::completed);
    EXPECT_TRUE(job.wrote_exactly(kBytes));
  }
}

TEST_P(Cancelling, MidwayLeavesExactlyThePrefix) {
  for (const Verb verb : {Verb::upload, Verb::download, Verb::read_file, Verb::write_file}) {
    expect_exact_prefix(verb, on_gpu() ? 4 * kMiB : 8 * kMiB);
  }
}

TEST_P(Cancelling, MidwayThroughAFillLeavesExactlyThePrefix) {
  const std::size_t bytes = on_gpu() ? kGiB : 32 * kMiB;
  const DeviceMemory buffer(bytes, device(), {.pool = Pool(device())});
  EXPECT_TRUE(eventually([&] {
    buffer.fill(std::byte{1});
    return stop_on_progress(
        [&](const TransferOptions& options) { return buffer.fill_async(std::byte{2}, options); },
        [&](std::size_t done) {
          QueuedChecks checks(device());
          checks.queue(buffer.stream(), buffer.data(), 2, done);
          checks.queue(buffer.stream(), buffer.data<std::byte>() + done, 1, bytes - done);
          buffer.stream().synchronize();
          EXPECT_EQ(checks.failures(), 0U) << done;
        });
  }));
}

TEST_P(Cancelling, AnOverlappingCopyRunsToItsEndOnceStarted) {
  constexpr std::size_t kMoved = 20 * kMiB;
  Mirror mirror(place(), kMoved + kGuardBytes, 1);
  const std::stop_source stop;
  const Task task = mirror.buffer.copy_from_async(mirror.buffer, 0, 9, kMoved,
                                                  {.stop = stop.get_token(), .background = true});
  while (task.status() == TaskStatus::pending) std::this_thread::yield();
  stop.request_stop();
  EXPECT_TRUE(ends_as(task, TaskStatus::completed));
  mirror.expect_copy(mirror.model, 0, 9, kMoved);
  EXPECT_TRUE(mirror.matches());
}

}  // namespace
}  // namespace memlane::testing
