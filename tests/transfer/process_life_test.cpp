// Transfers at the exit of a process, and in a forked child.
#include <sched.h>

#include "kit/process.hpp"
#include "transfer/transfer_checks.hpp"

namespace memlane::testing {
namespace {

const Program kExitUnderTasks("exit_under_tasks", [] {
  static std::vector<Task> kept;  // Made before the library's first use.
  for (const Device& device : Device::all()) {
    const DeviceMemory host(kLargeCopy, Device::cpu());
    const DeviceMemory buffer(kLargeCopy, device, {.stream = Stream(device)});
    kept.push_back(host.copy_into_async(buffer));
    kept.push_back(buffer.fill_async(std::byte{1}).then([] {}));
  }
  return 0;
});

TEST(TransferLife, ExitIsSilentWithTasksUnderWay) { EXPECT_TRUE(is_clean(kExitUnderTasks.run())); }

const Program kOnOneCore("on_one_core", [] {
  unsetenv("MEMLANE_COPY_THREADS");
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  if (sched_setaffinity(0, sizeof(cores), &cores) != 0) return 0;
  return transfer_settings().threads == 1U ? 0 : 1;
});

TEST(TransferLife, ThreadsFollowTheCoresThatMayBeUsed) { EXPECT_TRUE(is_clean(kOnOneCore.run())); }

TEST(TransferLife, OnlyAFailureThatNobodySawIsReported) {
  const Outcome outcome = run_forked([] {
    const DeviceMemory buffer(100, Device::cpu());
    const auto fail = [&](const char* message, bool look) {
      // The exception holds this, so it expires when the task is gone for good.
      struct Failure : std::runtime_error {
        Failure(const char* text, std::shared_ptr<int> held)
            : std::runtime_error(text), token(std::move(held)) {}
        std::shared_ptr<int> token;
      };
      auto token = std::make_shared<int>();
      const std::weak_ptr<int> watcher = token;
      Task task = buffer.fill_async(std::byte{1}).then([message, held = std::move(token)] {
        throw Failure(message, held);
      });
      if (look) {
        EXPECT_THROW(task.wait(), Failure);
      }
      task = {};
      EXPECT_TRUE(eventually([&] { return watcher.expired(); }));
    };
    fail("was noticed", true);
    fail("was overlooked", false);
  });
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_NE(outcome.output.find("was overlooked"), std::string::npos) << outcome.output;
  EXPECT_EQ(outcome.output.find("was noticed"), std::string::npos) << outcome.output;
}

class TransferFork : public TransferTest {};
MEMLANE_TEST_ON(TransferFork, every_backend());

TEST_P(TransferFork, ChildHasItsOwnThreadsAndFailsWhatWasUnfinished) {
  const Job warm(Verb::upload, place(), kLargeCopy);
  const Task finished = warm.start();
  finished.then([] {}).wait();
  const Job job(Verb::upload, place(), 4 * kKiB);
  Stall stall(job.stream());
  const Task queued = warm.start_in_background({.stream = job.stream()});
  Task unfinished = job.start_in_background();

  EXPECT_TRUE(is_clean(run_forked([&] {
    EXPECT_EQ(finished.status(), TaskStatus::completed);
    EXPECT_EQ(queued.status(), TaskStatus::failed);
    EXPECT_THROW(unfinished.wait(), std::exception);
    unfinished = {};
    if (on_gpu()) {
      EXPECT_THROW(job.start().wait(), DeviceUnavailable);
    }
    for (const Verb verb : {Verb::upload, Verb::pattern}) {
      const Job own(verb, ordinary_host(), kLargeCopy);
      own.start().then([] {}).wait();
      EXPECT_TRUE(own.wrote_exactly(kLargeCopy));
    }
    Bytes copied(kLargeCopy);
    const Bytes source = noise(kLargeCopy, 1);
    raw::memcpy(copied.data(), source.data(), kLargeCopy);
    EXPECT_TRUE(same_bytes(copied, source));
  })));

  stall.release();
  unfinished.wait();
  EXPECT_TRUE(job.wrote_exactly(4 * kKiB));
}

}  // namespace
}  // namespace memlane::testing
