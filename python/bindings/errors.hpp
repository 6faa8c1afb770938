// A Python exception on its way through a task.
#pragma once

#include <memory>
#include <stdexcept>

#include "interpreter.hpp"

namespace memlane::python {

/// Unlike `nb::python_error`, it can be raised many times, and dropped without the GIL.
class PythonFailure : public std::runtime_error {
 public:
  explicit PythonFailure(const nb::python_error& error)
      : std::runtime_error(error.what()), exception_(share(error.value())) {}

  [[nodiscard]] nb::handle exception() const noexcept {
    return static_cast<PyObject*>(exception_.get());
  }

 private:
  std::shared_ptr<void> exception_;
};

}  // namespace memlane::python
