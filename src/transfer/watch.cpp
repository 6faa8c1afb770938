#include "transfer/watch.hpp"

#include <list>
#include <mutex>
#include <utility>

#include "base/backoff.hpp"
#include "base/per_process.hpp"
#include "transfer/background.hpp"
#include "transfer/task_state.hpp"

namespace memlane::detail {
namespace {

using Tasks = std::list<std::shared_ptr<TaskState>>;

/// It has a thread only while there is something to watch.
class Watcher {
 public:
  void add(std::shared_ptr<TaskState> task) {
    Tasks arrival{std::move(task)};
    const std::lock_guard guard(mutex_);
    if (!is_active_) BackgroundWork([this] { poll_all(); }).start();
    is_active_ = true;
    arrivals_.splice(arrivals_.end(), arrival);
  }

 private:
  void poll_all() noexcept {
    Tasks watched;
    Backoff backoff;
    while (true) {
      {
        const std::lock_guard guard(mutex_);
        if (!arrivals_.empty()) backoff.reset();
        watched.splice(watched.end(), arrivals_);
        is_active_ = !watched.empty();
        if (!is_active_) return;
      }
      if (watched.remove_if([](const auto& task) { return task->has_ended(); }) == 0) {
        backoff.pause();
      }
    }
  }

  std::mutex mutex_;
  Tasks arrivals_;
  bool is_active_ = false;
};

}  // namespace

void watch(std::shared_ptr<TaskState> task) {
  static constinit PerProcess<Watcher> watcher;
  watcher.get().add(std::move(task));
}

}  // namespace memlane::detail
