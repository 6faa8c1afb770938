// A copy or fill that is under way.
#pragma once

#include <chrono>
#include <concepts>
#include <coroutine>
#include <cstddef>
#include <functional>
#include <iosfwd>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>

#include <memlane/export.hpp>
#include <memlane/stream.hpp>

namespace memlane {

namespace detail {
class TaskAwaiter;
class TaskKeeper;
class TaskState;
}  // namespace detail

/// The optional last argument of a copy or a fill.
struct TransferOptions {
  /// A stream of any device. The operation follows the work queued so far on it, and on the
  /// streams of the buffers that it touches. Later work on it follows the operation.
  Stream stream = {};
  /// Checked while the operation waits for its turn, and then between chunks.
  std::stop_token stop = {};
  /// A GPU stream cannot wait for a host thread, so an `_async` call that needs one returns only
  /// once its task has ended. With this it returns at once, and the caller sees to it that kernels
  /// and events follow the task, with `Stream::wait`.
  bool background = false;
};

enum class TaskStatus {
  pending,    ///< Waiting for earlier work; nothing has been written.
  running,    ///< Moving bytes, or handed to the GPU.
  completed,  ///< Every byte has arrived.
  cancelled,  ///< Stopped, with exactly the first `bytes_done()` bytes written.
  failed,     ///< `wait` throws the cause.
  captured,   ///< Recorded in a CUDA graph. It runs with each launch, and cannot be waited for.
};

/// A shared handle to an operation; all its calls are thread-safe. Once it has ended, in any state,
/// it touches no memory again. If it uses the caller's host memory or writes a file, dropping its
/// last handle waits for that, unless it was detached.
class MEMLANE_API Task {
 public:
  /// A completed task of no bytes, as is one that was moved from.
  Task() noexcept = default;

  [[nodiscard]] TaskStatus status() const;
  /// Whether it is neither pending nor running.
  [[nodiscard]] bool ready() const;
  /// How long a prefix is known to have arrived. It never falls.
  [[nodiscard]] std::size_t bytes_done() const;
  [[nodiscard]] std::size_t size_bytes() const noexcept;

  /// Blocks until it has ended. Throws `Cancelled`, the failure, or `CaptureError` if captured.
  void wait() const;
  /// As `wait`, but returns false if the time runs out first.
  [[nodiscard]] bool wait_for(std::chrono::duration<double> time_out) const;

  /// Calls `callback` once this has ended, in any state, on a thread that no copy depends on. It
  /// takes this task, its status, or nothing. The task returned fails with what the callback
  /// throws, ends as does a `Task` that it returns, and otherwise completes. It counts as a handle
  /// of this one.
  template <typename Callback>
  Task then(Callback callback) const {
    // Shared, because `std::function` cannot hold a callback that only moves.
    return after([held = std::make_shared<Callback>(std::move(callback))](const Task& ended) {
      if constexpr (std::invocable<Callback&, const Task&>) {
        return sequel_of(*held, ended);
      } else if constexpr (std::invocable<Callback&, TaskStatus>) {
        return sequel_of(*held, ended.status());
      } else {
        return sequel_of(*held);
      }
    });
  }

  /// Lets every handle be dropped without a wait. The host memory must still outlive the task.
  void detach() const noexcept;

  /// Throws as `wait` does. The coroutine resumes where a `then` callback would run.
  [[nodiscard]] detail::TaskAwaiter operator co_await() const;

  // For the library itself; not public API.
  Task(std::shared_ptr<detail::TaskState> state,
       std::shared_ptr<detail::TaskKeeper> keeper) noexcept
      : state_(std::move(state)), keeper_(std::move(keeper)) {}
  [[nodiscard]] const std::shared_ptr<detail::TaskState>& state() const noexcept { return state_; }

 private:
  template <typename Callback, typename... Arguments>
  static Task sequel_of(Callback& callback, const Arguments&... arguments) {
    if constexpr (std::convertible_to<decltype(callback(arguments...)), Task>) {
      return callback(arguments...);
    } else {
      static_cast<void>(callback(arguments...));
      return {};
    }
  }
  Task after(std::function<Task(const Task&)> callback) const;

  std::shared_ptr<detail::TaskState> state_;
  std::shared_ptr<detail::TaskKeeper> keeper_;  // Waits when destroyed; null if there is no need.
};

namespace detail {

class MEMLANE_API TaskAwaiter {
 public:
  explicit TaskAwaiter(Task task) noexcept : task_(std::move(task)) {}
  TaskAwaiter(TaskAwaiter&&) noexcept = default;
  TaskAwaiter& operator=(TaskAwaiter&&) = delete;
  /// A coroutine that is destroyed while it waits is not resumed.
  ~TaskAwaiter();

  [[nodiscard]] bool await_ready() const { return task_.ready(); }
  void await_suspend(std::coroutine_handle<> coroutine);
  void await_resume() const { task_.wait(); }

 private:
  struct MEMLANE_HIDDEN Waiting;

  Task task_;
  std::shared_ptr<Waiting> waiting_;
};

}  // namespace detail

inline detail::TaskAwaiter Task::operator co_await() const { return detail::TaskAwaiter(*this); }

[[nodiscard]] MEMLANE_API std::string to_string(TaskStatus status);
MEMLANE_API std::ostream& operator<<(std::ostream& out, TaskStatus status);

}  // namespace memlane
