#include "device/cpu/work_queue.hpp"

#include <new>
#include <stdexcept>
#include <thread>
#include <utility>

namespace memlane::detail {
namespace {

thread_local const WorkQueue* served_by_this_thread = nullptr;

std::uint64_t next_id() noexcept {
  static std::atomic<std::uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace

WorkQueue::WorkQueue() : id_(next_id()) {}

void WorkQueue::push(std::function<void()> work) {
  const std::lock_guard guard(shared_.mutex);
  if (!shared_.has_worker) {
    std::thread([self = shared_from_this()] { self->run(); }).detach();
    shared_.has_worker = true;
  }
  shared_.pending.push_back(std::move(work));
  pushed_.fetch_add(1, std::memory_order_release);
  shared_.work_arrived.notify_one();
}

void WorkQueue::run_shared_work(const std::function<void()>& work) noexcept {
  served_by_this_thread = this;
  work();
  served_by_this_thread = nullptr;
  const std::lock_guard guard(shared_.mutex);
  finished_.fetch_add(1, std::memory_order_release);
  shared_.work_finished.notify_all();
}

void WorkQueue::close() noexcept {
  const std::lock_guard guard(shared_.mutex);
  closed_ = true;
  shared_.work_arrived.notify_one();
}

std::uint64_t WorkQueue::id_served_by_this_thread() noexcept {
  return served_by_this_thread != nullptr ? served_by_this_thread->id_ : 0;
}

void WorkQueue::wait_until(std::uint64_t position) {
  if (has_reached(position)) return;
  if (served_by_this_thread == this) {
    throw std::logic_error("synchronize: work on a cpu stream cannot wait for its own stream");
  }
  std::unique_lock lock(shared_.mutex);
  shared_.work_finished.wait(lock, [&] { return has_reached(position); });
}

void WorkQueue::run() {
  served_by_this_thread = this;
  std::unique_lock lock(shared_.mutex);
  while (true) {
    shared_.work_arrived.wait(lock, [&] { return closed_ || !shared_.pending.empty(); });
    if (shared_.pending.empty()) break;
    std::function<void()> work = std::move(shared_.pending.front());
    shared_.pending.pop_front();
    lock.unlock();
    work();
    work = nullptr;  // What it holds may use this queue as it is destroyed.
    lock.lock();
    finished_.fetch_add(1, std::memory_order_release);
    shared_.work_finished.notify_all();
  }
  shared_.has_worker = false;
}

void WorkQueue::before_fork() noexcept { shared_.mutex.lock(); }

void WorkQueue::after_fork(bool in_child) noexcept {
  shared_.mutex.unlock();
  if (!in_child) return;
  // The old state names threads that the child lacks, so it is abandoned rather than destroyed.
  new (&shared_) Shared;
  finished_.store(pushed_.load());
}

}  // namespace memlane::detail
