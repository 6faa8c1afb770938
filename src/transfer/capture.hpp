// Operations on a stream that is being captured into a graph.
#pragma once

#include <memlane/task.hpp>

#include "transfer/operation.hpp"
#include "transfer/request.hpp"

namespace memlane::detail {

/// Throws `CaptureError` unless the stream can take the operation by a route up to `worst`.
void require_recordable(const Operation& operation, const Stream& stream, Route worst);

/// Records the operation, or throws `CaptureError` and leaves the capture as it was. A graph cannot
/// wait for work outside it, so the host does.
[[nodiscard]] Task record_in_graph(const Operation& operation, const Request& request,
                                   const Streams& streams);

}  // namespace memlane::detail
