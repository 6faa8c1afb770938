// A CPU stream: a queue of host functions and the thread that runs them.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "base/fork.hpp"

namespace memlane::detail {

/// The worker starts with the first function, and holds the queue until it is closed and empty.
/// A forked child starts with an empty queue: pending work belongs to the parent.
class WorkQueue final : public std::enable_shared_from_this<WorkQueue>, private ForkParticipant {
 public:
  WorkQueue();

  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

  /// `work` does not throw.
  void push(std::function<void()> work);
  /// For a queue that has no worker of its own: counts a function that a shared worker will run.
  void count_shared_work() noexcept { pushed_.fetch_add(1, std::memory_order_release); }
  /// Runs the oldest such function, with the calling thread as the queue's worker.
  void run_shared_work(const std::function<void()>& work) noexcept;
  /// Lets the worker end once the queue is empty.
  void close() noexcept;

  /// The number of functions pushed so far.
  [[nodiscard]] std::uint64_t position() const noexcept {
    return pushed_.load(std::memory_order_acquire);
  }
  [[nodiscard]] bool has_reached(std::uint64_t position) const noexcept {
    return finished_.load(std::memory_order_acquire) >= position;
  }
  /// Whether the calling thread is the worker of some queue.
  [[nodiscard]] static bool on_a_worker() noexcept { return id_served_by_this_thread() != 0; }
  /// The id of that queue, or else zero.
  [[nodiscard]] static std::uint64_t id_served_by_this_thread() noexcept;
  /// Throws `std::logic_error` on the queue's own worker, which would wait for ever.
  void wait_until(std::uint64_t position);

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable work_arrived;
    std::condition_variable work_finished;
    std::deque<std::function<void()>> pending;
    bool has_worker = false;
  };

  void run();
  void before_fork() noexcept override;
  void after_fork(bool in_child) noexcept override;

  std::uint64_t id_;
  Shared shared_;
  bool closed_ = false;  // Under the mutex, as are writes to `finished_`.
  std::atomic<std::uint64_t> pushed_{0};
  std::atomic<std::uint64_t> finished_{0};
  ForkRegistration registration_{*this, ForkRank::stream};
};

}  // namespace memlane::detail
