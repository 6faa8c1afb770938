#include "transfer/background.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "base/per_process.hpp"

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

  /// So many threads may be busy before another has to be justified by a standstill.
  static constexpr std::size_t kUsualThreads = 8;
  /// A standstill lasts longer with each thread, so slow work settles on a few, while many pieces
  /// that all wait for each other still get theirs in a short time.
  static constexpr std::chrono::microseconds kStandstillPerThread{500};
  static constexpr std::chrono::microseconds kLongestStandstill{20'000};
  /// Threads that compute are seldom waiting for later work, and more would only slow them. They
  /// may be spinning on it, though.
  static constexpr std::chrono::milliseconds kComputingStandstill{250};
  /// They count as computing if together they use one part in so many of a core.
  static constexpr int kComputingShare = 8;

  /// A thread's entry in `runners_`, on its own stack.
  struct Runner {
    clockid_t clock = {};
    Runner* next = nullptr;
  };

  /// The lock is held, for this and the rest.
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
    Runner self;
    pthread_getcpuclockid(pthread_self(), &self.clock);
    std::unique_lock lock(mutex_);
    self.next = std::exchange(runners_, &self);
    do {
      while (work_arrived_.wait_for(lock, kIdleLife, [&] { return !queue_.empty(); })) {
        // The last free thread has to leave a successor, so it stays out of work that is moving.
        if (available_ > 1 || threads_ <= kUsualThreads || is_at_standstill(lock)) run_next(lock);
      }
    } while (expected_ != 0 && available_ == 1);
    --available_;
    --threads_;
    Runner** link = &runners_;
    while (*link != &self) link = &(*link)->next;
    *link = self.next;
  }

  [[nodiscard]] std::chrono::nanoseconds processor_time() const noexcept {
    std::chrono::nanoseconds total{0};
    for (const Runner* runner = runners_; runner != nullptr; runner = runner->next) {
      timespec used{};
      clock_gettime(runner->clock, &used);
      total += std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
    }
    return total;
  }

  /// Waits a while, and tells whether no thread took any of the queued work meanwhile.
  bool is_at_standstill(std::unique_lock<std::mutex>& lock) noexcept {
    const auto step =
        std::min(kStandstillPerThread * static_cast<int>(threads_), kLongestStandstill);
    const std::size_t taken = taken_;
    for (auto waited = step;; waited += step) {
      const auto used = processor_time();
      lock.unlock();
      std::this_thread::sleep_for(step);
      lock.lock();
      if (taken_ != taken) return false;
      const bool is_computing = processor_time() - used > step / kComputingShare;
      if (!is_computing || waited >= kComputingStandstill) return true;
    }
  }

  void run_next(std::unique_lock<std::mutex>& lock) noexcept {
    std::function<void()> work = std::exchange(queue_.front(), nullptr);
    queue_.pop_front();
    ++taken_;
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
  std::size_t taken_ = 0;
  Runner* runners_ = nullptr;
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
