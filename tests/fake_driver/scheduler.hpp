// Runs queued work on a thread of its own: late, and the newest first wherever the order is free,
// so that a missing dependency shows in the bytes.
#pragma once

#include <deque>

#include "fake_driver/address_space.hpp"

namespace memlane::testing::fake {

struct Capture;
struct Queue;

/// A fill, a copy, a kernel or a host function. It can be copied, and run again.
struct Work {
  /// The driver's memory that it touches; it faults unless all of that is accessible.
  std::vector<Span> spans = {};
  bool is_copy = false;
  bool is_host_function = false;
  /// If set, the work holds up its stream until this is true. It is given the time held so far.
  std::function<bool(std::chrono::nanoseconds)> can_end = nullptr;
  std::function<void()> run = nullptr;
  std::shared_ptr<const void> keeps_alive = nullptr;
};

/// The point after a queue's first `position` operations.
struct Mark {
  std::shared_ptr<Queue> queue;
  std::uint64_t position = 0;

  [[nodiscard]] bool is_reached() const;
};

struct Operation {
  Work work;
  std::vector<Mark> after;
  std::uint64_t sequence = 0;
  std::optional<std::chrono::steady_clock::time_point> started = std::nullopt;
};

enum class QueueKind { legacy, blocking, non_blocking };

/// A stream. It outlives its handle while it has work.
struct Queue : std::enable_shared_from_this<Queue> {
  Queue(Gpu& owner, QueueKind queue_kind);

  Gpu& gpu;
  QueueKind kind;
  ContextKind context = this_thread().context;
  std::uint64_t id;
  std::deque<Operation> pending;
  std::uint64_t finished = 0;
  std::shared_ptr<Capture> capture;
};

/// Queues `work` behind `after`, and behind whatever the legacy stream's rules put first.
void push(Queue& queue, Work work, std::vector<Mark> after = {});

/// The point at which everything that new work on the queue would follow has ended.
[[nodiscard]] Mark mark_end(Queue& queue);

/// Both drop the lock while they wait.
void wait_until(const Mark& mark);
/// A created context's work is apart from the others'.
void wait_for_device(const Gpu& gpu, ContextKind context = this_thread().context);

/// Records a violation if queued work names any of `span`, which is about to go.
void report_pending_use(Span span);

}  // namespace memlane::testing::fake
