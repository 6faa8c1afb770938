#include "transfer/outlast.hpp"

#include <map>
#include <mutex>
#include <utility>

#include "device/per_process.hpp"

namespace memlane::detail {
namespace {

/// CPU streams that do nothing but wait for the tasks of dropped buffers, so that the pool can
/// treat those as it does any other stream's use. The tasks of each stream get their own, so a
/// stalled one holds back no other's memory. It lives as long as it has work.
class Waiters {
 public:
  std::shared_ptr<Stream> for_tasks_of(const StreamKey& stream) {
    auto fresh = std::make_shared<Stream>(Device::cpu());
    const std::lock_guard guard(mutex_);
    std::erase_if(streams_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Stream>& known = streams_[{stream.backend, stream.id}];
    if (std::shared_ptr<Stream> busy = known.lock()) return busy;
    known = fresh;
    return fresh;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<const Backend*, std::uint64_t>, std::weak_ptr<Stream>> streams_;
};

void hold_block(const TaskList& tasks, const Pool& pool, const void* block) {
  static constinit PerProcess<Waiters> waiters;
  const std::shared_ptr<Stream> waiter = waiters.get().for_tasks_of(tasks.front()->stream());
  waiter->enqueue([tasks, waiter] {
    for (const auto& task : tasks) task->await_end();
  });
  pool.record_use(block, *waiter);
}

}  // namespace

void outlast_tasks(TaskLog& log, const Pool* pool, const void* block,
                   const std::shared_ptr<const void>& owner) {
  for (const TaskList& tasks : log.unfinished()) {
    try {
      if (pool != nullptr) hold_block(tasks, *pool, block);
      if (owner.use_count() == 0) continue;
      for (const auto& task : tasks) task->on_end([owner] {});
    } catch (...) {
      for (const auto& task : tasks) task->wait();
    }
  }
}

}  // namespace memlane::detail
