#include "transfer/background.hpp"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "device/per_process.hpp"

namespace memlane::detail {

class Background {
 public:
  using Queue = std::list<std::function<void()>>;

  /// Until the work is taken or withdrawn, there will be a thread.
  void expect() {
    const std::lock_guard guard(mutex_);
    if (threads_ == 0) add_thread();
    ++expected_;
    staff();
  }

  void withdraw() noexcept {
    const std::lock_guard guard(mutex_);
    --expected_;
  }

  void post(Queue& work) noexcept {
    const std::lock_guard guard(mutex_);
    queue_.splice(queue_.end(), work);
    work_arrived_.notify_one();
    staff();
  }

 private:
  /// A further thread starts this late, so a burst of quick work is left to those there already.
  static constexpr std::chrono::milliseconds kReinforcementDelay{1};
  static constexpr std::chrono::seconds kIdleLife{5};
  /// Work may wait for later work, so the last free thread tries this often to leave a successor.
  static constexpr int kAttemptsToStaff = 4;

  /// The lock is held, for this and the next.
  void add_thread() {
    std::thread([this, late = threads_ != 0] { serve(late); }).detach();
    ++threads_;
    ++available_;
  }

  /// Sees to it that expected work has a thread that is not busy. If not, it waits for one that is.
  bool staff() noexcept {
    try {
      if (expected_ != 0 && available_ == 0) add_thread();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  void serve(bool late) noexcept {
    pthread_setname_np(pthread_self(), "memlane-then");
    if (late) std::this_thread::sleep_for(kReinforcementDelay);
    std::unique_lock lock(mutex_);
    do {
      while (work_arrived_.wait_for(lock, kIdleLife, [&] { return !queue_.empty(); })) {
        run_next(lock);
      }
    } while (expected_ != 0 && available_ == 1);
    --available_;
    --threads_;
  }

  void run_next(std::unique_lock<std::mutex>& lock) noexcept {
    std::function<void()> work = std::exchange(queue_.front(), nullptr);
    queue_.pop_front();
    --expected_;
    --available_;
    for (int attempt = 1; !staff() && attempt != kAttemptsToStaff; ++attempt) {
      lock.unlock();
      std::this_thread::sleep_for(kReinforcementDelay);
      lock.lock();
    }
    lock.unlock();
    std::exchange(work, nullptr)();
    lock.lock();
    ++available_;
  }

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  Queue queue_;
  std::size_t expected_ = 0;  // Queued, or yet to be started.
  std::size_t threads_ = 0;
  std::size_t available_ = 0;  // Idle, or about to start.
};

namespace {

constinit PerProcess<Background> the_background;

}  // namespace

BackgroundWork::BackgroundWork(std::function<void()> work) : background_(&the_background.get()) {
  unstarted_.push_back(std::move(work));
  background_->expect();
}

BackgroundWork::~BackgroundWork() {
  if (!unstarted_.empty() && background_ == the_background.find()) background_->withdraw();
}

void BackgroundWork::start() noexcept {
  if (background_ == the_background.find()) background_->post(unstarted_);
}

}  // namespace memlane::detail
