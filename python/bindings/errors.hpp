// Exceptions on their way between Python and the library.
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

/// Raises the library's exception that is being handled. If it names a copy or a fill, `operation`
/// takes that name's place: Python's call may have been served by another of the library's.
[[noreturn]] void raise_in_name_of(const char* operation);

/// Runs `work`, which calls only the library, with the GIL held on entry and on return.
template <typename Work>
decltype(auto) in_name_of(const char* operation, Work work) {
  try {
    return work();
  } catch (const std::exception&) {
    raise_in_name_of(operation);
  }
}

}  // namespace memlane::python
