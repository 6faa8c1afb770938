// A task's states, waits, continuations and handles, and how it is ordered.
#include <atomic>
#include <coroutine>
#include <future>
#include <sstream>

#include "kit/throws.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kSmallCopy = 4 * kKiB;

/// A coroutine that starts at once, and that its caller destroys.
struct Coroutine {
  struct promise_type {
    Coroutine get_return_object() {
      return {std::coroutine_handle<promise_type>::from_promise(*this)};
    }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };

  /// Valid until the coroutine has ended.
  std::coroutine_handle<> handle;
};

Coroutine await_each(std::vector<Task> tasks, std::promise<void> outcome) {
  try {
    for (const Task& task : tasks) co_await task;
    outcome.set_value();
  } catch (...) {
    outcome.set_exception(std::current_exception());
  }
}

TEST(EmptyTask, IsCompleted) {
  const Task task;
  EXPECT_EQ(task.status(), TaskStatus::completed);
  EXPECT_TRUE(task.ready() && task.wait_for(0s));
  EXPECT_EQ(task.bytes_done() + task.size_bytes(), 0U);
  task.detach();
  Stream(Device::cpu()).wait(task);
  bool called = false;
  task.then([&] { called = true; }).wait();
  EXPECT_TRUE(called);
}

TEST(TaskStatuses, HaveNames) {
  std::ostringstream out;
  for (int status = 0; status <= static_cast<int>(TaskStatus::captured); ++status) {
    out << static_cast<TaskStatus>(status) << ' ';
  }
  EXPECT_EQ(out.str(), "pending running completed cancelled failed captured ");
}

class Tasks : public TransferTest {};
MEMLANE_TEST_ON(Tasks, every_backend());

TEST_P(Tasks, StartWithoutBlockingAndWaitTheirTurn) {
  for (const Verb verb : kEveryVerb) {
    SCOPED_TRACE(operation_name(verb));
    const Job job(verb, place(), kSmallCopy);
    Stall stall(job.stream());
    const Task task = job.start_in_background();
    const bool gpu_alone = on_gpu() && verb >= Verb::copy && verb <= Verb::strided;
    EXPECT_FALSE(task.wait_for(1ms) || task.wait_for(-1s) || task.ready());
    EXPECT_EQ(task.status(), gpu_alone ? TaskStatus::running : TaskStatus::pending);
    EXPECT_EQ(task.bytes_done(), 0U);
    EXPECT_TRUE(job.wrote_exactly(0));
    ASSERT_TRUE(stall.is_holding());
    stall.release();
    EXPECT_TRUE(task.wait_for(std::chrono::duration<double>::max()));
    EXPECT_TRUE(job.wrote_exactly(kSmallCopy));
  }
}

TEST_P(Tasks, ProgressNeverFallsAndEndsAtTheSize) {
  const Job job(Verb::download, place(), kLargeCopy);
  const Task task = job.start_in_background();
  std::size_t seen = 0;
  EXPECT_TRUE(eventually([&] {
    const std::size_t before = std::exchange(seen, task.bytes_done());
    EXPECT_LE(before, seen);
    return seen >= kLargeCopy;
  }));
  EXPECT_EQ(seen, kLargeCopy);
  EXPECT_TRUE(job.wrote_exactly(kLargeCopy));
}

TEST_P(Tasks, WakeEveryWaiter) {
  for (const Verb verb : {Verb::upload, Verb::fill}) {
    const Job job(verb, place(), kSmallCopy);
    behind_a_stall(job.stream(), [&] {
      const Task task = job.start_in_background();
      on_threads(4, [&](std::size_t /*thread*/) {
        task.wait();
        EXPECT_TRUE(job.wrote_exactly(kSmallCopy));
      });
    });
  }
}

TEST_P(Tasks, CallBackOnceTheyHaveEnded) {
  for (const Verb verb : {Verb::download, Verb::copy}) {
    const Job job(verb, place(), kSmallCopy);
    std::atomic<int> calls = 0;
    Stall stall(job.stream());
    const Task task = job.start_in_background();
    const std::array followers = {
        task.then([&](const Task& ended) { calls += ended.bytes_done() == kSmallCopy; }),
        task.then([&](TaskStatus status) { calls += status == TaskStatus::completed; }),
        task.then([&, only_moves = std::make_unique<int>(1)] { calls += *only_moves; }).then([&] {
          EXPECT_TRUE(job.wrote_exactly(kSmallCopy));
        })};
    EXPECT_FALSE(followers[0].wait_for(1ms));
    EXPECT_EQ(calls, 0);
    stall.release();
    for (const Task& follower : followers) EXPECT_TRUE(ends_as(follower, TaskStatus::completed));
    task.then([&] { ++calls; }).wait();
    EXPECT_EQ(calls, 4);
  }
}

TEST_P(Tasks, CallbackThatThrowsFailsOnlyItsOwnTask) {
  const Job job(Verb::fill, place(), kSmallCopy);
  const Task task = job.start_in_background();
  const Task follower = task.then([] { throw std::domain_error("from the callback"); });
  EXPECT_TRUE(throws<std::domain_error>([&] { follower.wait(); }, {"from the callback"}));
  EXPECT_TRUE(throws<std::domain_error>([&] { return follower.wait_for(1s); }));
  EXPECT_TRUE(throws<std::domain_error>([&] { job.stream().wait(follower); }));
  follower.then([](TaskStatus status) { EXPECT_EQ(status, TaskStatus::failed); }).wait();
  EXPECT_EQ(task.status(), TaskStatus::completed);
}

TEST_P(Tasks, ManyCallbacksMayBlockOnOtherTasks) {
  constexpr int kCallbacks = 24;
  const Job quick(Verb::fill, place(), kSmallCopy);
  const Job slow(Verb::upload, place(), kSmallCopy);
  std::atomic<int> blocked = 0;
  Stall stall(slow.stream());
  const Task awaited = slow.start_in_background();
  std::vector<Task> followers(kCallbacks);
  for (Task& follower : followers) {
    follower = quick.start().then([&] {
      ++blocked;
      awaited.wait();
      quick.start().wait();
    });
  }
  EXPECT_TRUE(eventually([&] { return blocked == kCallbacks; }) && stall.is_holding());
  stall.release();
  for (const Task& follower : followers) follower.wait();
  EXPECT_TRUE(slow.wrote_exactly(kSmallCopy));
}

TEST_P(Tasks, ResumeACoroutineWithTheirOutcome) {
  const Job job(Verb::upload, place(), kSmallCopy);
  const Job dropped(Verb::fill, place(), kSmallCopy);
  const std::stop_source stop;
  std::promise<void> completes;
  std::promise<void> cancels;
  std::future<void> completed = completes.get_future();
  std::future<void> cancelled = cancels.get_future();
  Stall stall(job.stream());
  await_each({Task(), job.start_in_background(), job.start_in_background()}, std::move(completes));
  await_each({dropped.start_in_background({job.stream(), stop.get_token()})}, std::move(cancels));
  stop.request_stop();
  EXPECT_THROW(cancelled.get(), Cancelled);
  EXPECT_EQ(completed.wait_for(0s), std::future_status::timeout);
  stall.release();
  completed.get();
  EXPECT_TRUE(job.wrote_exactly(kSmallCopy));
}

TEST_P(Tasks, DoNotResumeADestroyedCoroutine) {
  const Job job(Verb::fill, place(), kSmallCopy);
  std::promise<void> promise;
  std::future<void> outcome = promise.get_future();
  Stall stall(job.stream());
  const Task task = job.start_in_background();
  await_each({task}, std::move(promise)).handle.destroy();
  stall.release();
  task.then([] {}).wait();
  EXPECT_THROW(outcome.get(), std::future_error);
}

TEST_P(Tasks, LastHandleWaitsForTheCallersHostMemory) {
  for (const Verb verb : {Verb::upload, Verb::download}) {
    const Job job(verb, place(), kSmallCopy);
    behind_a_stall(job.stream(), [&] { static_cast<void>(job.start_in_background()); });
    EXPECT_TRUE(job.wrote_exactly(kSmallCopy));
  }
}

TEST_P(Tasks, OtherHandlesAreDroppedWithoutAWait) {
  const Job shared(Verb::download, place(), kSmallCopy);
  const Job detached(Verb::upload, place(), kSmallCopy);
  const Job on_buffers(Verb::copy, place(), kSmallCopy);
  const TransferOptions options = {.stream = Stream(device())};
  Stall stall(options.stream);
  const Task kept = shared.start_in_background(options);
  static_cast<void>(Task(kept));
  detached.start_in_background(options).detach();
  static_cast<void>(on_buffers.start_in_background(options));
  EXPECT_TRUE(stall.is_holding());
  stall.release();
  options.stream.synchronize();
  for (const Job* job : {&shared, &detached, &on_buffers}) {
    EXPECT_TRUE(job->wrote_exactly(kSmallCopy));
  }
}

TEST_P(Tasks, KeepTheMemoryOfADroppedBuffer) {
  for (const Endpoint& destination : {place(), ordinary_host()}) {
    const Pool pool(device());
    const Stream home(device());
    const Stream side(device());
    Mirror target(destination, kSmallCopy, 1);
    target.model = noise(kSmallCopy, 2);
    DeviceMemory source = buffer_of(target.model, device(), {.stream = home, .pool = pool});
    DeviceMemory next;
    Stall stall(side);
    const Task task = source.copy_into_async(target.buffer, {.stream = side, .background = true});
    source.reset();
    next = DeviceMemory(kSmallCopy, device(), {.stream = home, .pool = pool});
    const Task overwrite = next.fill_async(std::byte{0});
    static_cast<void>(overwrite.wait_for(10ms));
    EXPECT_TRUE(stall.is_holding());
    stall.release();
    task.wait();
    EXPECT_TRUE(target.matches()) << destination;
    EXPECT_TRUE(eventually([&] { return pool.stats().live_bytes == kSmallCopy; }));
  }
}

TEST_P(Tasks, KeepTheOwnerOfABorrowedView) {
  for (const bool from_host : {false, true}) {
    const Bytes host(kSmallCopy, 1);
    const DeviceMemory memory(kSmallCopy, device());
    const Stream stream(device());
    auto owner = std::make_shared<int>();
    const std::weak_ptr<int> watcher = owner;
    MemoryView view = MemoryView::borrow(memory.data(), kSmallCopy, device(),
                                         {.stream = stream, .owner = std::move(owner)});
    Stall stall(stream);
    const Task task =
        from_host ? view.copy_from_host_async(host, kInBackground) : view.fill_async(std::byte{1});
    view.reset();
    EXPECT_TRUE(stall.is_holding() && !watcher.expired());
    stall.release();
    EXPECT_TRUE(eventually([&] { return watcher.expired(); }));
    EXPECT_TRUE(task.wait_for(0s));
    EXPECT_TRUE(contains(memory, host));
  }
}

TEST(TaskOnCpu, WaitOnTheWorkerThatItIsBehindIsRefused) {
  const Job job(Verb::fill, ordinary_host(), kSmallCopy);
  Task task;
  Stall stall(job.stream());
  job.stream().enqueue([&] { EXPECT_TRUE(throws<std::logic_error>([&] { task.wait(); })); });
  task = job.start();
  stall.release();
  job.stream().synchronize();
  EXPECT_TRUE(job.wrote_exactly(kSmallCopy));
}

}  // namespace
}  // namespace memlane::testing
