#include "transfer/task_log.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "device/striped_lock.hpp"
#include "transfer/place.hpp"

namespace memlane::detail {
namespace {

bool conflict(const Reach& first, const Reach& second) noexcept {
  return (first.writes || second.writes) &&
         overlaps(first.begin, first.bytes, second.begin, second.bytes);
}

bool covers(const Reach& outer, const Reach& inner) noexcept {
  return outer.begin <= inner.begin && inner.begin + inner.bytes <= outer.begin + outer.bytes;
}

/// A CPU stream that does nothing but wait for the tasks of dropped buffers, so that the pool can
/// treat those as it does any other stream's use.
const Stream& undertaker() {
  static constinit Immortal<Stream> stream;
  return stream.get([] { return new Stream(Device::cpu()); });
}

}  // namespace

template <typename Condition>
void TaskLog::drop_if(Condition condition) {
  TaskList dropped;  // Destroyed after the lock is released, because that calls the driver.
  const std::lock_guard guard(striped_lock(this));
  dropped.reserve(entries_.size());
  for (Entry& entry : entries_) {
    if (condition(entry)) dropped.push_back(std::move(entry.task));
  }
  std::erase_if(entries_, [](const Entry& entry) { return !entry.task; });
  is_empty_.store(entries_.empty(), std::memory_order_release);
}

void TaskLog::prune() {
  while (!is_empty_.load(std::memory_order_acquire)) {
    std::shared_ptr<TaskState> oldest;
    {
      const std::lock_guard guard(striped_lock(this));
      if (!entries_.empty()) oldest = entries_.front().task;
    }
    const bool go_on = oldest && oldest->has_ended();
    drop_if([](const Entry& entry) { return entry.task->is_known_ended(); });
    if (!go_on) return;
  }
}

void TaskLog::add(const std::shared_ptr<TaskState>& task, const Reach& reach) {
  prune();
  // A task that is all on a GPU cannot end early, so it stands for those that it follows.
  if (task->gpu_event() != nullptr && !is_empty_.load(std::memory_order_acquire)) {
    drop_if([&](const Entry& older) {
      return older.task->stream() == task->stream() && covers(reach, older.reach) &&
             (reach.writes || !older.reach.writes);
    });
  }
  const std::lock_guard guard(striped_lock(this));
  entries_.push_back({task, reach});
  is_empty_.store(false, std::memory_order_release);
}

void TaskLog::find_conflicts(const Reach& reach, const StreamKey& stream, TaskList& tasks) {
  prune();
  const std::lock_guard guard(striped_lock(this));
  for (const Entry& entry : entries_) {
    if (entry.task->stream() != stream && conflict(entry.reach, reach)) tasks.push_back(entry.task);
  }
}

void TaskLog::outlast_tasks(const std::optional<Pool>& pool, const void* block,
                            const std::shared_ptr<const void>& owner) {
  if (entries_.empty()) return;
  std::erase_if(entries_, [](const Entry& entry) { return entry.task->has_ended(); });
  if (entries_.empty() || (!pool && owner.use_count() == 0)) return;
  try {
    undertaker().enqueue([entries = entries_, owner] {
      for (const Entry& entry : entries) entry.task->await_end();
    });
    if (pool) pool->record_use(block, undertaker());
  } catch (...) {
    for (const Entry& entry : entries_) entry.task->wait();
  }
}

}  // namespace memlane::detail
