// Operations that become tasks.
#pragma once

#include <memory>

#include <memlane/task.hpp>

#include "transfer/operation.hpp"
#include "transfer/request.hpp"

namespace memlane::detail {

/// Does not block, outside a capture. If nothing stands in the way, the operation is queued on its
/// GPU stream now. Otherwise a thread runs it when its turn comes: the worker of its stream on the
/// CPU, or of its stream's host lane on a GPU.
[[nodiscard]] Task start(std::unique_ptr<Operation> operation, const Request& request);

/// A blocking call with a stop token is a task, because the token must also end its wait for
/// earlier work. Once this returns or throws, that task has ended.
void wait_as_blocking_call(const Task& task);

}  // namespace memlane::detail
