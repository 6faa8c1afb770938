// Reads a trace of any format.
#pragma once

#include <string>

#include "trace/model.hpp"
#include "trace/source.hpp"

namespace memlane::trace {

/// Tells the format by content. `file` names the source in messages. Throws `BadTrace`.
[[nodiscard]] Trace read_trace(ByteSource& source, const std::string& file);

}  // namespace memlane::trace
