// A framework may allocate under a lock that a holder of the GIL is waiting for, so taking the GIL
// could deadlock. Nor is it needed: only this thread changes its own frames, and code is immutable.
// But Python's public calls count references, so this reads the interpreter's own structures.
#include "frames.hpp"

#define Py_BUILD_CORE  // NOLINT(readability-identifier-naming)
#if PY_MINOR_VERSION == 10
#include <frameobject.h>
#elif PY_MINOR_VERSION <= 13
#include <internal/pycore_frame.h>
#elif PY_MINOR_VERSION == 14
#include <internal/pycore_interpframe.h>
#endif

namespace memlane::python {

std::size_t read_frames([[maybe_unused]] std::span<Frame> frames) noexcept {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == nullptr) return 0;
  std::size_t count = 0;
  [[maybe_unused]] constexpr int kInstructionBytes = 2;
#if PY_MINOR_VERSION == 10
  for (auto* at = thread->frame; at != nullptr && count != frames.size(); at = at->f_back) {
    frames[count++] = {at->f_code, at->f_lasti * kInstructionBytes};
  }
#elif PY_MINOR_VERSION <= 14
#if PY_MINOR_VERSION <= 12
  _PyInterpreterFrame* at = thread->cframe->current_frame;
  const auto code_of = [](_PyInterpreterFrame* frame) { return frame->f_code; };
#else
  _PyInterpreterFrame* at = thread->current_frame;
  const auto code_of = _PyFrame_GetCode;
#endif
  for (; at != nullptr && count != frames.size(); at = at->previous) {
    if (_PyFrame_IsIncomplete(at)) continue;
    frames[count++] = {code_of(at), _PyInterpreterFrame_LASTI(at) * kInstructionBytes};
  }
#endif
  return count;
}

}  // namespace memlane::python
