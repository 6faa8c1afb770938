// Python's buffer protocol, both ways.
#include <utility>

#include "arguments.hpp"
#include "element_types.hpp"
#include "exports.hpp"
#include "foreign.hpp"
#include "objects.hpp"

namespace memlane::python {
namespace {

/// Field names stand between colons.
bool holds_references(std::string_view format) {
  bool in_name = false;
  for (const char letter : format) {
    if (letter == ':') in_name = !in_name;
    if (letter == 'O' && !in_name) return true;
  }
  return false;
}

/// The order in which a consumer needs the elements packed, or zero.
char order_of(int flags) {
  const auto asks = [&](int request) { return (flags & request) == request; };
  if (asks(PyBUF_C_CONTIGUOUS) || !asks(PyBUF_STRIDES)) return 'C';
  if (asks(PyBUF_F_CONTIGUOUS)) return 'F';
  return asks(PyBUF_ANY_CONTIGUOUS) ? 'A' : 0;
}

/// What a signal's handler has just raised in an export's wait, until Python code next runs. Only
/// the main thread uses it.
PyObject* interruption = nullptr;

void remember_interruption(const nb::python_error& error) {
  const auto forget = [](void* /*unused*/) {
    Py_CLEAR(interruption);
    return 0;
  };
  if (!is_main_thread() || Py_AddPendingCall(forget, nullptr) != 0) return;
  Py_XSETREF(interruption, error.value().inc_ref().ptr());
}

void fill_in(nb::handle self, Py_buffer& view, int flags) {
  auto array = std::make_unique<Array>(array_of(self));
  const MemoryView memory = array->range.view();
  const auto refuse = [&](const std::string& reason) {
    fail(PyExc_BufferError, array->range.describe() + " " + reason);
  };
  if (!memory.is_host_accessible()) refuse("cannot be touched by the host; copy it there first");
  if ((flags & PyBUF_WRITABLE) != 0 && array->range.is_read_only()) refuse("is read-only");
  const char* format = spelling_of(array->type).format;
  if ((flags & PyBUF_FORMAT) == 0) {
    format = nullptr;
  } else if (format == nullptr) {
    refuse("holds " + to_string(array->type) + ", which the buffer protocol lacks; use DLPack");
  }

  Layout& layout = array->layout;
  view = {.buf = memory.data(),
          .obj = nullptr,
          .len = static_cast<Py_ssize_t>(layout.size_bytes()),
          .itemsize = static_cast<Py_ssize_t>(layout.element_bytes),
          .readonly = array->range.is_read_only(),
          .ndim = static_cast<int>(layout.shape.size()),
          .format = const_cast<char*>(format),
          .shape = reinterpret_cast<Py_ssize_t*>(layout.shape.data()),
          .strides = reinterpret_cast<Py_ssize_t*>(layout.strides.data()),
          .suboffsets = nullptr,
          .internal = nullptr};
  const char order = order_of(flags);
  if (order != 0 && PyBuffer_IsContiguous(&view, order) == 0) refuse("is not contiguous");
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) view.strides = nullptr;
  if ((flags & PyBUF_ND) == 0) {
    view.ndim = 1;
    view.shape = nullptr;
  }

  try {
    if (array->range.backing) array->range.backing->prepare_for_host();
  } catch (const nb::python_error& error) {
    remember_interruption(error);
    throw;
  }
  view.obj = self.inc_ref().ptr();
  view.internal = array.release();
}

/// `fill_in` as a Python function, so that its exceptions are translated.
nb::handle translated_fill_in;

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  const nb::object done = nb::steal(PyObject_CallFunction(
      translated_fill_in.ptr(), "Oki", self, static_cast<unsigned long>(address_of(view)), flags));
  return done.is_valid() ? 0 : -1;
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) {
  delete static_cast<Array*>(view->internal);
}

}  // namespace

const PyType_Slot* buffer_slots() {
  translated_fill_in = nb::cpp_function([](nb::handle self, std::uintptr_t view, int flags) {
                         fill_in(self, *reinterpret_cast<Py_buffer*>(view), flags);
                       }).release();
  static const PyType_Slot slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
      {0, nullptr}};
  return slots;
}

void raise_swallowed_interruption() {
  if (interruption == nullptr || !is_main_thread()) return;
  const nb::object error = nb::steal(std::exchange(interruption, nullptr));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

nb::object to_memoryview(nb::handle object) {
  return checked([&] { return PyMemoryView_FromObject(object.ptr()); });
}

ForeignArray read_buffer(nb::handle memory) {
  const Py_buffer& view = *PyMemoryView_GET_BUFFER(memory.ptr());
  if (view.suboffsets != nullptr) fail(PyExc_BufferError, "the array is a table of pointers");
  if (holds_references(view.format)) {
    fail(PyExc_TypeError, "the array holds Python objects, which cannot be copied as bytes");
  }
  const auto bytes = static_cast<std::size_t>(view.itemsize);
  return {.data = view.buf,
          .layout = Layout::strided(bytes, {view.shape, view.shape + view.ndim},
                                    {view.strides, view.strides + view.ndim}),
          .type = type_of_format(view.format, bytes),
          .type_name = std::string("of format '") + view.format + "'",
          .traits = {.read_only = view.readonly != 0},
          .owner = share(memory)};
}

}  // namespace memlane::python
