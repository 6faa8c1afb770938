// The reader of each format. Each fills `trace`, whose `file` is set, and throws `BadTrace`.
#pragma once

#include "trace/formats/input.hpp"
#include "trace/model.hpp"

namespace memlane::trace {

/// The CSV of op, id, bytes and stream, or RMM's log: the header tells which.
void read_text(Input& input, Trace& trace);

}  // namespace memlane::trace
