// Reads the calling thread's Python stack without the GIL.
#pragma once

#include <Python.h>

#include <cstddef>
#include <span>

namespace memlane::python {

/// Its code stays alive for as long as this thread stays out of Python.
struct Frame {
  PyCodeObject* code = nullptr;
  int offset = 0;  ///< Of its current instruction, in bytes.
};

/// Fills `frames`, innermost first, and returns how many there are. It finds none on a thread that
/// runs no Python, nor under a Python newer than 3.14.
[[nodiscard]] std::size_t read_frames(std::span<Frame> frames) noexcept;

}  // namespace memlane::python
