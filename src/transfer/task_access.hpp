// The library's way into task handles.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include <memlane/task.hpp>

#include "transfer/task_state.hpp"

namespace memlane::detail {

/// Shared by the handles of a task that must be waited for, and by nothing else.
class TaskKeeper {
 public:
  explicit TaskKeeper(std::shared_ptr<TaskState> state) noexcept : state_(std::move(state)) {}
  ~TaskKeeper() {
    if (!detached_) state_->wait_or_withdraw();
  }
  TaskKeeper(const TaskKeeper&) = delete;
  TaskKeeper& operator=(const TaskKeeper&) = delete;

  void detach() noexcept { detached_ = true; }
  [[nodiscard]] bool is_detached() const noexcept { return detached_; }

 private:
  std::shared_ptr<TaskState> state_;
  std::atomic<bool> detached_{false};
};

struct TaskAccess {
  [[nodiscard]] static Task handle(std::shared_ptr<TaskState> state,
                                   std::shared_ptr<TaskKeeper> keeper = nullptr) noexcept {
    return {std::move(state), std::move(keeper)};
  }

  /// Null for a task that never had work.
  [[nodiscard]] static const std::shared_ptr<TaskState>& state(const Task& task) noexcept {
    return task.state();
  }
};

}  // namespace memlane::detail
