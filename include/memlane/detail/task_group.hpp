// Several tasks as one, for the libraries that are built on memlane's. This is not public API.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <stop_token>

#include <memlane/export.hpp>
#include <memlane/task.hpp>

namespace memlane::detail {

/// Collects the tasks that make up one operation. The first to fail stops the others.
class MEMLANE_API TaskGroup {
 public:
  /// Runs on a thread that may block, once every member has ended and unless one was cancelled.
  /// `failure` is the first member's that failed, or null. What it throws is how the whole ends,
  /// `Cancelled` included.
  using Conclusion = std::function<void(const std::exception_ptr& failure)>;

  /// `name` is a literal. `stop` is the caller's.
  TaskGroup(const char* name, const std::stop_token& stop);
  /// Unless they were joined, stops the members and waits for them.
  ~TaskGroup();
  TaskGroup(const TaskGroup&) = delete;
  TaskGroup& operator=(const TaskGroup&) = delete;

  /// Calls `start` with the token that its task must obey. The task counts for `bytes` of the
  /// whole.
  void add(std::size_t bytes, const std::function<Task(const std::stop_token&)>& start);
  /// Of the members so far, the bytes that have not arrived.
  [[nodiscard]] std::size_t bytes_left();

  /// The whole, of `bytes` in all: more than the members have, if the caller stopped adding them
  /// because of `stop`. With `must_be_kept`, dropping its last handle waits for it. `conclude` is
  /// destroyed before it ends.
  [[nodiscard]] Task join(std::size_t bytes, Conclusion conclude, bool must_be_kept) &&;

 private:
  struct MEMLANE_HIDDEN Members;

  const char* name_;
  std::shared_ptr<Members> members_;
  std::size_t first_unfinished_ = 0;
};

/// Blocks until it has ended, and leaves its failure for whoever waits for it.
MEMLANE_API void wait_for_end(const Task& task);

}  // namespace memlane::detail
