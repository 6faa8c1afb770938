// Waits that release the GIL and answer Ctrl-C. The caller holds the GIL.
#pragma once

#include <functional>
#include <limits>

#include <memlane/stream.hpp>
#include <memlane/task.hpp>

namespace memlane::python {

inline constexpr double kForever = std::numeric_limits<double>::infinity();

/// Polls `is_done`, without the GIL, and returns false if `seconds` pass first. Throws what a
/// signal handler raises.
bool wait_until(const std::function<bool()>& is_done, double seconds = kForever);

void wait_for(const Event& event);
/// Covers the stream's tasks too.
void wait_for(const Stream& stream);
/// Until the task has ended, in any state.
void wait_for_end(const Task& task);

/// Makes later work on `follower` wait for the work queued so far on `leader`. Unlike the others,
/// it is called without the GIL.
void follow(const Stream& follower, const Stream& leader);

/// Notes work that Python has given to a host thread for `stream`. A blocking call of the library
/// cannot be interrupted, so it must not be the one that waits for such work.
void add_to_backlog(const Stream& stream, std::function<bool()> has_ended);
[[nodiscard]] bool has_backlog();

/// Marks the calling thread, for a scope, as running a CPU stream's work.
class InStreamWork {
 public:
  explicit InStreamWork(NativeStream stream) noexcept { served_ = stream; }
  ~InStreamWork() { served_ = nullptr; }
  InStreamWork(const InStreamWork&) = delete;
  InStreamWork& operator=(const InStreamWork&) = delete;

  [[nodiscard]] static bool of(const Stream& stream) {
    return served_ == stream.native() && stream.device().type() == DeviceType::cpu;
  }

 private:
  static inline thread_local NativeStream served_ = nullptr;
};

}  // namespace memlane::python
