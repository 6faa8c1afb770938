// The reader of each format. Each fills `trace`, whose `file` is set, and throws `BadTrace`, or
// `Flaw` if the cause has its place in it already.
#pragma once

#include "trace/formats/input.hpp"
#include "trace/model.hpp"

namespace memlane::trace {

/// The CSV of op, id, bytes and stream, or RMM's log: the header tells which.
void read_text(Input& input, Trace& trace);
/// What `MEMLANE_TRACE` writes.
void read_recording(Input& input, Trace& trace);
/// PyTorch's memory snapshot.
void read_snapshot(Input& input, Trace& trace);

}  // namespace memlane::trace
