#include "arguments.hpp"

#include <algorithm>
#include <climits>

namespace memlane::python {

void fail(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw nb::python_error();
}

void fail_type(const char* what, const char* expected, nb::handle given) {
  fail(PyExc_TypeError,
       std::string(what) + " must be " + expected + ", not " + Py_TYPE(given.ptr())->tp_name);
}

std::size_t to_size(nb::handle value, const char* what) {
  if (PyIndex_Check(value.ptr()) == 0) fail_type(what, "an integer", value);
  const nb::object number = checked([&] { return PyNumber_Index(value.ptr()); });
  const std::size_t size = PyLong_AsSize_t(number.ptr());
  if (size != static_cast<std::size_t>(-1) || PyErr_Occurred() == nullptr) return size;
  PyErr_Clear();
  const std::string subject = std::string(what) + " is " + nb::str(number).c_str();
  if (number < nb::int_(0)) fail(PyExc_ValueError, subject + ", and cannot be negative");
  fail(PyExc_OverflowError, subject + ", which does not fit in 64 bits");
}

std::optional<std::size_t> to_optional_size(nb::handle value, const char* what) {
  if (value.is_none()) return std::nullopt;
  return to_size(value, what);
}

std::optional<bool> to_optional_bool(nb::handle value, const char* what) {
  if (value.is_none()) return std::nullopt;
  if (!PyBool_Check(value.ptr())) fail_type(what, "True, False or None", value);
  return value.ptr() == Py_True;
}

std::pair<int, int> to_pair(nb::handle value, const char* what) {
  if (!PyTuple_Check(value.ptr()) || PyTuple_GET_SIZE(value.ptr()) != 2)
    fail_type(what, "a pair", value);
  const auto item = [&](Py_ssize_t index) {
    // Some libraries' enumerations are not integers.
    const nb::handle given = PyTuple_GET_ITEM(value.ptr(), index);
    const nb::object inner =
        PyLong_Check(given.ptr()) ? nb::object() : find_attribute(given, "value");
    const std::size_t number = to_size(inner.is_valid() ? inner.ptr() : given.ptr(), what);
    return static_cast<int>(std::min<std::size_t>(number, INT_MAX));
  };
  return {item(0), item(1)};
}

std::string to_text(nb::handle value, const char* what) {
  if (!nb::isinstance<nb::str>(value)) fail_type(what, "a string", value);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<std::size_t>(size)};
}

void* to_address(nb::handle value, const char* what) {
  return reinterpret_cast<void*>(to_size(value, what));
}

std::filesystem::path to_path(nb::handle file) {
  const nb::object encoded = checked([&] {
    PyObject* bytes = nullptr;
    return PyUnicode_FSConverter(file.ptr(), &bytes) != 0 ? bytes : nullptr;
  });
  return PyBytes_AS_STRING(encoded.ptr());
}

Device to_device(nb::handle value) {
  if (nb::isinstance<Device>(value)) return nb::cast<Device>(value);
  if (value.is_none()) return unlocked(Device::best);
  if (!nb::isinstance<nb::str>(value)) fail_type("device", "a Device or its name", value);
  const auto name = nb::cast<std::string>(value);
  return unlocked([&] { return Device::parse(name); });
}

Stream to_stream(nb::handle value, const Device& nearby) {
  if (value.is_none()) return {};
  if (nb::isinstance<Stream>(value)) return nb::cast<Stream>(value);
  return nb::cast<Stream>(call_in("memlane._streams", "adopt", {value, nb::cast(nearby)}));
}

nb::object int_or_none(std::optional<std::size_t> value) {
  return value ? nb::object(nb::int_(*value)) : nb::object(nb::none());
}

}  // namespace memlane::python
