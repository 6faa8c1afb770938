// The program's graph captures. What is legal during one depends on its mode and its thread, so
// while there is any, the driver's own calls decide.
#pragma once

#include "shim/calls.hpp"

namespace memlane::detail::shim {

[[nodiscard]] bool is_any_capture_open() noexcept;

/// Waits for all work in the current context, as the driver's free does. That would ruin a capture,
/// so none can begin meanwhile. False if one is open, or the wait fails.
[[nodiscard]] bool wait_for_context() noexcept;

/// Both take the stream that is meant, and then the arguments as they were given.
CUresult note_begin_capture(CUstream stream, Untyped real, Word a, Word b, Word c, Word d, Word e,
                            Word f);
CUresult note_end_capture(CUstream stream, Real<CUstream, CUgraph*> real, CUstream given,
                          CUgraph* graph);

template <NullStream Null>
CUresult begin_capture(Untyped real, Word stream, Word b, Word c, Word d, Word e, Word f) {
  return note_begin_capture(stream_meant(reinterpret_cast<CUstream>(stream), Null), real, stream, b,
                            c, d, e, f);
}

template <NullStream Null>
CUresult end_capture(Real<CUstream, CUgraph*> real, CUstream stream, CUgraph* graph) {
  return note_end_capture(stream_meant(stream, Null), real, stream, graph);
}

}  // namespace memlane::detail::shim
