// Running a call that may block without holding the GIL.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

namespace memlane::plugins {

/// Python ends a daemon thread that asks for the GIL during shutdown by unwinding it, which would
/// abort in the C++ frames above. Such a thread is parked for good instead.
[[noreturn]] inline void park_thread() noexcept {
  for (;;) pause();
}

inline void take_gil(PyThreadState* thread) noexcept {
  try {
    PyEval_RestoreThread(thread);
  } catch (const abi::__forced_unwind&) {
    park_thread();
  }
}

/// A stream's Python callbacks need the GIL, so whatever may wait for a stream runs through this.
template <typename Work>
void without_gil(Work work) {
  std::exception_ptr failure;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  take_gil(thread);
  if (failure) std::rethrow_exception(failure);
}

/// For what the work of `without_gil` calls back on the same thread.
template <typename Work>
void with_gil_again(Work work) {
  take_gil(PyGILState_GetThisThreadState());
  try {
    work();
  } catch (const abi::__forced_unwind&) {
    park_thread();
  } catch (...) {
    PyEval_SaveThread();
    throw;
  }
  PyEval_SaveThread();
}

}  // namespace memlane::plugins
