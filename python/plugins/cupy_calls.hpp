// Calls into CuPy. Going through Python's calling convention would cost more than CuPy's whole
// pool does, so each takes a direct route where this CuPy is seen to offer one.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>

namespace memlane::plugins {

namespace nb = nanobind;

/// Takes over a new reference from Python's C API.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// The calling thread's current device and stream.
class CupyCurrent {
 public:
  /// Takes the modules `cupy.cuda.device` and `cupy.cuda.stream`.
  CupyCurrent(nb::handle device_module, nb::handle stream_module);

  [[nodiscard]] int device() const;
  [[nodiscard]] nb::object stream(int device) const;
  [[nodiscard]] bool is_direct() const noexcept {
    return device_function_ != nullptr && stream_function_ != nullptr;
  }

 private:
  /// How Cython passes optional arguments.
  struct StreamArguments {
    int count;
    int device;
  };

  nb::object get_device_;
  nb::object get_stream_;
  int (*device_function_)(int);
  PyObject* (*stream_function_)(int, StreamArguments*);
};

/// Makes `pointer_type(memory_type(address, bytes, owner, device), 0)`.
class CupyPointers {
 public:
  CupyPointers(nb::object memory_type, nb::object pointer_type);

  [[nodiscard]] nb::object make(std::intptr_t address, std::size_t bytes, nb::object owner,
                                int device) const;
  [[nodiscard]] bool is_direct() const noexcept { return is_direct_; }

 private:
  [[nodiscard]] bool has_known_layout() const;

  nb::object memory_type_;
  nb::object pointer_type_;
  nb::tuple no_arguments_;
  bool is_direct_ = false;
};

}  // namespace memlane::plugins
