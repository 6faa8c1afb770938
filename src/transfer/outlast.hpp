#pragma once

#include <memory>

#include <memlane/pool.hpp>

#include "transfer/task_log.hpp"

namespace memlane::detail {

/// For a buffer's destructor: keeps a block of `pool` from reuse, or `owner` alive, until the tasks
/// in the log have ended. Either may be null. It blocks only for want of memory or a thread.
void outlast_tasks(TaskLog& log, const Pool* pool, const void* block,
                   const std::shared_ptr<const void>& owner) noexcept;

}  // namespace memlane::detail
