#include "transfer/background.hpp"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "device/per_process.hpp"

namespace memlane::detail {
namespace {

/// A further thread starts this late, so a burst of quick work is left to those there already.
constexpr std::chrono::milliseconds kReinforcementDelay{1};
constexpr std::chrono::seconds kIdleLife{5};

class Background {
 public:
  void post(std::function<void()> work) {
    const std::lock_guard guard(mutex_);
    queue_.push_back(std::move(work));
    work_arrived_.notify_one();
    staff();
  }

 private:
  /// Sees to it that queued work has a thread that is not busy. The lock is held.
  void staff() noexcept {
    if (queue_.empty() || available_ != 0) return;
    try {
      std::thread([this, late = threads_ != 0] { serve(late); }).detach();
      ++threads_;
      ++available_;
    } catch (const std::exception&) {
      // The work waits for a thread that is busy now, or for the next post.
    }
  }

  void serve(bool late) {
    pthread_setname_np(pthread_self(), "memlane-then");
    if (late) std::this_thread::sleep_for(kReinforcementDelay);
    std::unique_lock lock(mutex_);
    while (work_arrived_.wait_for(lock, kIdleLife, [&] { return !queue_.empty(); })) {
      std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      --available_;
      staff();
      lock.unlock();
      std::exchange(work, nullptr)();
      lock.lock();
      ++available_;
    }
    --available_;
    --threads_;
  }

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::deque<std::function<void()>> queue_;
  std::size_t threads_ = 0;
  std::size_t available_ = 0;  // Idle, or about to start.
};

}  // namespace

void run_in_background(std::function<void()> work) {
  static constinit PerProcess<Background> background;
  background.get().post(std::move(work));
}

}  // namespace memlane::detail
