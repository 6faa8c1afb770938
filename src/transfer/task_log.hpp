// The unfinished tasks on one buffer that its stream does not cover.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include <memlane/pool.hpp>

#include "transfer/task_state.hpp"

namespace memlane::detail {

using TaskList = std::vector<std::shared_ptr<TaskState>>;

/// The bytes of a buffer that an operation may touch.
struct Reach {
  Address begin = 0;
  std::size_t bytes = 0;
  bool writes = false;
};

/// Thread-safe.
class TaskLog {
 public:
  /// `task` follows every task here that `conflicts` gives for its reach.
  void add(const std::shared_ptr<TaskState>& task, const Reach& reach);

  /// Appends the tasks that an operation must follow, less those on `stream`, which it follows
  /// anyway. Two reads, and two ranges apart, may run side by side.
  void conflicts(const Reach& reach, const StreamKey& stream, TaskList& tasks) {
    if (!is_empty_.load(std::memory_order_acquire)) find_conflicts(reach, stream, tasks);
  }

  /// For the buffer's destructor: keeps a block of `pool` from reuse, and `owner` alive, until the
  /// tasks have ended. It does not block.
  void outlast_tasks(const std::optional<Pool>& pool, const void* block,
                     const std::shared_ptr<const void>& owner);

 private:
  struct Entry {
    std::shared_ptr<TaskState> task;
    Reach reach;
  };

  void find_conflicts(const Reach& reach, const StreamKey& stream, TaskList& tasks);
  /// Polls the oldest tasks, and drops all that are known to have ended.
  void prune();
  template <typename Condition>
  void drop_if(Condition condition);

  std::vector<Entry> entries_;  // Oldest first, under the striped lock.
  std::atomic<bool> is_empty_{true};
};

}  // namespace memlane::detail
