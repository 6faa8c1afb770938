#include "fake_driver/scheduler.hpp"

#include <algorithm>
#include <condition_variable>
#include <thread>
#include <utility>

#include "kit/faults.hpp"

namespace memlane::testing::fake {
namespace {

using Clock = std::chrono::steady_clock;

/// How often a held stream is looked at while the host waits.
constexpr std::chrono::microseconds kPollInterval{200};

struct Scheduler {
  std::vector<std::shared_ptr<Queue>> busy;
  std::uint64_t last_sequence = 0;
  std::size_t waiters = 0;
  bool has_thread = false;
  bool hurry = false;
  std::condition_variable_any wake;
  std::condition_variable_any progress;
};

Scheduler& scheduler() {
  static auto* const instance = new Scheduler;
  return *instance;
}

void hurry() {
  scheduler().hurry = true;
  scheduler().wake.notify_one();
}

Mark end_of(Queue& queue) {
  return {queue.shared_from_this(), queue.finished + queue.pending.size()};
}

/// The legacy stream and the blocking streams of its device wait for each other.
std::vector<Mark> implicit_predecessors(const Queue& queue) {
  std::vector<Mark> marks;
  if (queue.kind == QueueKind::non_blocking) return marks;
  const QueueKind other = queue.kind == QueueKind::legacy ? QueueKind::blocking : QueueKind::legacy;
  for (const auto& busy : scheduler().busy) {
    if (&busy->gpu == &queue.gpu && busy->kind == other) marks.push_back(end_of(*busy));
  }
  return marks;
}

bool can_advance(Queue& queue) {
  Operation& next = queue.pending.front();
  if (next.work.is_host_function && next.started) return false;
  if (queue.gpu.faulted) return true;
  if (!std::ranges::all_of(next.after, &Mark::is_reached)) return false;
  if (!next.work.can_end) return true;
  if (!next.started) next.started = Clock::now();
  return next.work.can_end(Clock::now() - *next.started);
}

void finish_first(const std::shared_ptr<Queue>& queue) {
  // What the work kept alive is dropped before anyone can see that the work has ended.
  queue->pending.front().work.keeps_alive.reset();
  run_due_callbacks();
  queue->pending.pop_front();
  ++queue->finished;
  if (queue->pending.empty()) std::erase(scheduler().busy, queue);
  scheduler().progress.notify_all();
}

void fault_on_bad_access(const Work& work, Gpu& gpu) {
  for (const Span& span : work.spans) {
    if (gpu.faulted || !translate(span, work.is_copy ? nullptr : &gpu).empty()) continue;
    record_violation("work on cuda:" + std::to_string(index_of(gpu)) + " touched " +
                     span.describe() + ", which are not all accessible");
    gpu.faulted = true;
  }
}

void advance(const std::shared_ptr<Queue>& queue) {
  Operation& next = queue->pending.front();
  fault_on_bad_access(next.work, queue->gpu);
  if (queue->gpu.faulted || !next.work.run) return finish_first(queue);
  if (!next.work.is_host_function) {
    next.work.run();
    return finish_first(queue);
  }
  // A host function may block, and then holds up no stream but its own.
  next.started = Clock::now();
  std::thread([owner = queue]() mutable {
    const Spared spared;
    const std::lock_guard guard(core().mutex);
    const std::shared_ptr<Queue> held = std::move(owner);
    run_callback(held->pending.front().work.run);
    finish_first(held);
    hurry();
  }).detach();
}

std::shared_ptr<Queue> newest_ready() {
  std::shared_ptr<Queue> best;
  for (const auto& queue : scheduler().busy) {
    if (best && best->pending.front().sequence > queue->pending.front().sequence) continue;
    if (can_advance(*queue)) best = queue;
  }
  return best;
}

[[noreturn]] void serve_queues() {
  const Spared spared;
  Scheduler& self = scheduler();
  std::unique_lock lock(core().mutex);
  while (true) {
    self.wake.wait(lock, [&] { return !self.busy.empty(); });
    self.wake.wait_for(lock, self.waiters > 0 ? kPollInterval : core().settings.lag,
                       [&] { return self.hurry; });
    while (const std::shared_ptr<Queue> queue = newest_ready()) advance(queue);
    self.hurry = false;
  }
}

}  // namespace

bool Mark::is_reached() const { return !queue || queue->finished >= position; }

Queue::Queue(Gpu& owner, QueueKind queue_kind)
    : gpu(owner), kind(queue_kind), id(++scheduler().last_sequence) {}

void push(Queue& queue, Work work, std::vector<Mark> after) {
  Scheduler& self = scheduler();
  if (!std::exchange(self.has_thread, true)) std::thread(serve_queues).detach();
  for (Mark& mark : implicit_predecessors(queue)) after.push_back(std::move(mark));
  if (self.busy.empty()) self.wake.notify_one();
  if (queue.pending.empty()) self.busy.push_back(queue.shared_from_this());
  queue.pending.push_back({std::move(work), std::move(after), ++self.last_sequence});
}

Mark mark_end(Queue& queue) {
  if (!implicit_predecessors(queue).empty()) push(queue, {});
  return end_of(queue);
}

void wait_until(const Mark& mark) {
  if (mark.is_reached()) return;
  ++scheduler().waiters;
  hurry();
  scheduler().progress.wait(core().mutex, [&] { return mark.is_reached(); });
  --scheduler().waiters;
}

void wait_for_device(const Gpu& gpu, ContextKind context) {
  std::vector<Mark> marks;
  for (const auto& queue : scheduler().busy) {
    const bool is_apart =
        (queue->context == ContextKind::created) != (context == ContextKind::created);
    if (&queue->gpu == &gpu && !is_apart) marks.push_back(end_of(*queue));
  }
  for (const Mark& mark : marks) wait_until(mark);
}

void report_pending_use(Span span) {
  for (const auto& queue : scheduler().busy) {
    for (const Operation& operation : queue->pending) {
      for (const Span& used : operation.work.spans) {
        if (!used.overlaps(span)) continue;
        return record_violation(std::string(this_thread().function) + " of " + span.describe() +
                                " under queued work on " + used.describe());
      }
    }
  }
}

}  // namespace memlane::testing::fake
