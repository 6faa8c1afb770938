// Operations that become tasks.
#pragma once

#include <memory>

#include <memlane/task.hpp>

#include "transfer/operation.hpp"
#include "transfer/request.hpp"

namespace memlane::detail {

/// Queues the operation on its GPU stream if that can take it. Otherwise a thread runs it when its
/// turn comes. If any of its streams is a GPU's, that is the calling thread, since nothing else
/// keeps later kernels behind it. For a background task, and on the CPU alone, it is the worker of
/// its stream or of that stream's host lane, and the call does not block outside a capture.
[[nodiscard]] Task start(std::unique_ptr<Operation> operation, const Request& request);

/// A blocking call with a stop token is a task, because the token must also end its wait for
/// earlier work. Once this returns or throws, that task has ended.
void wait_as_blocking_call(const Task& task);

}  // namespace memlane::detail
