#include "device/cpu/shared_workers.hpp"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/backoff.hpp"
#include "base/per_process.hpp"
#include "device/cpu/work_queue.hpp"

namespace memlane::detail {
namespace {

/// One thread at a time polls the streams in turn. When it finds work that is due, it leaves the
/// polling to another and runs that work.
class SharedWorkers {
 public:
  void add(WorkQueue& queue, PolledWork work) {
    Backlogs fresh(1);
    fresh.front().queue = queue.shared_from_this();
    fresh.front().work.push_back(std::move(work));

    const std::lock_guard guard(mutex_);
    if (threads_ == 0) add_thread();
    const auto [entry, is_new] = backlog_of_.try_emplace(&queue, &fresh.front());
    if (is_new) {
      waiting_.splice(waiting_.end(), fresh);
    } else {
      entry->second->work.splice(entry->second->work.end(), fresh.front().work);
    }
    queue.count_shared_work();
    has_news_ = true;
    find_poller();
  }

 private:
  /// Enough for both directions of the links of eight GPUs.
  static constexpr std::size_t kMostThreads = 16;
  static constexpr std::chrono::seconds kIdleLife{5};

  /// One stream's work, oldest first; never empty.
  struct Backlog {
    std::shared_ptr<WorkQueue> queue;
    std::list<PolledWork> work;
  };
  /// Lists, so that work moves along without needing memory.
  using Backlogs = std::list<Backlog>;
  using Lock = std::unique_lock<std::mutex>;

  // The lock is held for the rest, and dropped round every call of the work.

  [[nodiscard]] bool needs_poller() const noexcept { return !has_poller_ && !waiting_.empty(); }

  void add_thread() {
    std::thread([this] { serve(); }).detach();
    ++threads_;
    ++idle_;
  }

  void find_poller() noexcept {
    if (!needs_poller()) return;
    try {
      if (idle_ == 0 && threads_ != kMostThreads) add_thread();
    } catch (const std::exception&) {
      // The first thread to finish its work will poll.
    }
    poller_wanted_.notify_one();
  }

  void serve() noexcept {
    pthread_setname_np(pthread_self(), "memlane-task");
    Lock lock(mutex_);
    while (poller_wanted_.wait_for(lock, kIdleLife, [&] { return needs_poller(); })) {
      --idle_;
      has_poller_ = true;
      const auto due = poll(lock);
      Backlogs taken;
      taken.splice(taken.end(), waiting_, due);
      has_poller_ = false;
      find_poller();
      run_oldest(taken, lock);
      ++idle_;
    }
    --idle_;
    --threads_;
  }

  /// Only the poller takes anything out of `waiting_`, so its place there stays valid.
  Backlogs::iterator poll(Lock& lock) noexcept {
    for (Backoff backoff;;) {
      for (auto backlog = waiting_.begin(); backlog != waiting_.end(); ++backlog) {
        const PolledWork& oldest = backlog->work.front();
        lock.unlock();
        const bool is_due = oldest.is_due();
        lock.lock();
        if (is_due) return backlog;
      }
      if (std::exchange(has_news_, false)) backoff.reset();
      lock.unlock();
      backoff.pause();
      lock.lock();
    }
  }

  void run_oldest(Backlogs& taken, Lock& lock) noexcept {
    Backlog& backlog = taken.front();
    PolledWork& oldest = backlog.work.front();
    lock.unlock();
    backlog.queue->run_shared_work([&oldest] {
      oldest.run();
      oldest = {};
    });
    lock.lock();
    backlog.work.pop_front();
    has_news_ = true;
    if (!backlog.work.empty()) return waiting_.splice(waiting_.end(), taken);
    backlog_of_.erase(backlog.queue.get());
    lock.unlock();
    taken.clear();
    lock.lock();
  }

  std::mutex mutex_;
  std::condition_variable poller_wanted_;
  Backlogs waiting_;  // Those whose work no thread is running.
  std::unordered_map<const WorkQueue*, Backlog*> backlog_of_;
  std::size_t threads_ = 0;
  std::size_t idle_ = 0;  // Asleep, or about to start.
  bool has_poller_ = false;
  bool has_news_ = false;  // Work has come or ended, so the poller should not nap for long.
};

}  // namespace

void enqueue_on_shared_workers(const Stream& stream, PolledWork work) {
  static constinit PerProcess<SharedWorkers> workers;
  workers.get().add(*reinterpret_cast<WorkQueue*>(stream.native()), std::move(work));
}

}  // namespace memlane::detail
