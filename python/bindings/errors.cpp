// Turns the library's exceptions into Python's.
#include "errors.hpp"

#include <string>

#include <memlane/error.hpp>

#include "arguments.hpp"
#include "bind.hpp"

namespace memlane::python {
namespace {

struct ErrorTypes {
  nb::handle out_of_memory;
  nb::handle invalid_pointer;
  nb::handle device_unavailable;
  nb::handle device_error;
  nb::handle capture_error;
  nb::handle cancelled;
} types;

nb::handle add_error(nb::module_& module, const char* name, PyObject* base, const char* doc) {
  const std::string full_name = std::string("memlane.") + name;
  const nb::handle type = PyErr_NewExceptionWithDoc(full_name.c_str(), doc, base, nullptr);
  if (!type) throw nb::python_error();
  module.attr(name) = type;
  return type;
}

/// `operation`, unless it is null, replaces a copy's or a fill's name at the start.
nb::object message_of(const std::exception& error, const char* operation) {
  std::string text = error.what();
  const std::size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_");
  const bool names_transfer = (text.starts_with("copy") || text.starts_with("fill")) &&
                              end != std::string::npos && text[end] == ':';
  if (operation != nullptr && names_transfer) text.replace(0, end, operation);
  // A message may quote a file's name, which need not be UTF-8.
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace"));
}

using Fields = std::initializer_list<std::pair<const char*, nb::object>>;

/// Sets Python's error, or throws on an exception that nanobind knows what to do with.
void translate(const std::exception_ptr& thrown, const char* operation) {
  const auto set_error = [&](nb::handle type, const std::exception& error, Fields fields = {}) {
    const nb::object value = type(message_of(error, operation));
    for (const auto& [name, field] : fields) nb::setattr(value, name, field);
    PyErr_SetObject(type.ptr(), value.ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const PythonFailure& error) {
    PyErr_SetObject(error.exception().type().ptr(), error.exception().ptr());
  } catch (const OutOfMemory& error) {
    const OutOfMemory::Figures& figures = error.figures();
    set_error(types.out_of_memory, error,
              {{"requested_bytes", nb::int_(figures.requested_bytes)},
               {"live_bytes", nb::int_(figures.live_bytes)},
               {"reserved_bytes", nb::int_(figures.reserved_bytes)},
               {"free_bytes", nb::int_(figures.free_bytes)},
               {"limit", int_or_none(figures.limit)},
               {"largest_request_bytes", nb::int_(figures.largest_request_bytes)},
               {"outside_bytes", nb::int_(figures.outside_bytes)}});
  } catch (const InvalidPointer& error) {
    set_error(types.invalid_pointer, error);
  } catch (const DeviceUnavailable& error) {
    set_error(types.device_unavailable, error);
  } catch (const DeviceError& error) {
    set_error(types.device_error, error, {{"code", nb::int_(error.code())}});
  } catch (const CaptureError& error) {
    set_error(types.capture_error, error);
  } catch (const Cancelled& error) {
    set_error(types.cancelled, error, {{"bytes_done", nb::int_(error.bytes_done())}});
  } catch (const FileError& error) {
    // OSError picks the subclass for the number, such as FileNotFoundError.
    const nb::object value =
        nb::handle(PyExc_OSError)(error.code().value(), message_of(error, operation));
    PyErr_SetObject(value.type().ptr(), value.ptr());
  } catch (const std::invalid_argument& error) {
    set_error(PyExc_ValueError, error);
  } catch (const std::out_of_range& error) {
    set_error(PyExc_IndexError, error);
  }
}

}  // namespace

void raise_in_name_of(const char* operation) {
  translate(std::current_exception(), operation);
  throw nb::python_error();
}

void bind_errors(nb::module_& module) {
  types = {
      add_error(module, "OutOfMemory", PyExc_MemoryError,
                "A request that could not be met. The pool works afterwards."),
      add_error(module, "InvalidPointer", PyExc_ValueError,
                "An address that the pool did not hand out, or has already freed."),
      add_error(module, "DeviceUnavailable", PyExc_RuntimeError,
                "CUDA cannot be used in this process; the message says why."),
      add_error(module, "DeviceError", PyExc_RuntimeError,
                "The driver or the operating system refused a call."),
      add_error(module, "CaptureError", PyExc_RuntimeError,
                "A call that would have ruined a graph capture. It was not made."),
      add_error(module, "Cancelled", PyExc_RuntimeError,
                "A task was cancelled, having written exactly its first `bytes_done` bytes."),
  };
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* /*unused*/) { translate(thrown, nullptr); });
}

}  // namespace memlane::python
