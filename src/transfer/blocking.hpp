// Operations that the calling thread carries out.
#pragma once

#include "transfer/operation.hpp"
#include "transfer/request.hpp"

namespace memlane::detail {

/// Follows the work queued so far on the request's streams, and the tasks on its buffers, and
/// returns when the bytes have arrived. It does not look at the stop token.
void perform(Operation& operation, const Request& request);

/// Blocks until the work on a stream that is not capturing has ended, its tasks included.
void finish_stream(const Stream& stream);

/// Blocks until the work on the buffer's stream has ended, and the tasks that `use` conflicts with.
void finish_work_before(const Use& use);

/// Blocks until the tasks have ended that these uses conflict with.
void finish_conflicting_tasks(std::span<const Use> uses);

}  // namespace memlane::detail
