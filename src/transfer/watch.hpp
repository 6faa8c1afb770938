#pragma once

#include <memory>

namespace memlane::detail {

class TaskState;

/// Polls a task that is all on a GPU until it ends, so that its continuations run. A host function
/// could not serve: the driver skips those after an error, and they hold up their stream.
void watch(std::shared_ptr<TaskState> task);

}  // namespace memlane::detail
