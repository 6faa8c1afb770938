#include "cupy_calls.hpp"

#include <utility>

namespace memlane::plugins {
namespace {

/// The fields of CuPy's `UnownedMemory` and `MemoryPointer`, which `has_known_layout` confirms.
struct MemoryFields {
  PyObject head;
  std::intptr_t address;
  std::size_t bytes;
  int device;
  PyObject* owner;
};

struct PointerFields {
  PyObject head;
  const void* methods;
  std::intptr_t address;
  int device;
  PyObject* memory;
};

template <typename Fields>
Fields& fields_of(nb::handle object) noexcept {
  return *reinterpret_cast<Fields*>(object.ptr());
}

PyTypeObject* slots_of(nb::handle type) noexcept {
  return reinterpret_cast<PyTypeObject*>(type.ptr());
}

void put(PyObject*& field, nb::object value) noexcept {
  Py_XDECREF(std::exchange(field, value.release().ptr()));
}

/// A C function that a Cython module exports, or null unless it has exactly that signature.
template <typename Function>
Function exported(nb::handle module, const char* name, const char* signature) {
  const nb::object capsule = nb::getattr(module, "__pyx_capi__", nb::dict()).attr("get")(name);
  if (PyCapsule_IsValid(capsule.ptr(), signature) == 0) return nullptr;
  return reinterpret_cast<Function>(PyCapsule_GetPointer(capsule.ptr(), signature));
}

}  // namespace

CupyCurrent::CupyCurrent(nb::handle device_module, nb::handle stream_module)
    : get_device_(device_module.attr("get_device_id")),
      get_stream_(stream_module.attr("get_current_stream")),
      device_function_(exported<decltype(device_function_)>(device_module, "get_device_id",
                                                            "int (int __pyx_skip_dispatch)")),
      stream_function_(exported<decltype(stream_function_)>(
          stream_module, "get_current_stream",
          "PyObject *(int __pyx_skip_dispatch, struct "
          "__pyx_opt_args_4cupy_4cuda_6stream_get_current_stream *__pyx_optional_args)")) {}

int CupyCurrent::device() const {
  if (device_function_ == nullptr) return nb::cast<int>(get_device_());
  const int index = device_function_(0);
  if (index < 0) throw nb::python_error();
  return index;
}

nb::object CupyCurrent::stream(int device) const {
  if (stream_function_ == nullptr) return get_stream_(device);
  StreamArguments arguments{1, device};
  return checked(stream_function_(0, &arguments));
}

CupyPointers::CupyPointers(nb::object memory_type, nb::object pointer_type)
    : memory_type_(std::move(memory_type)), pointer_type_(std::move(pointer_type)) {
  is_direct_ = has_known_layout();
}

bool CupyPointers::has_known_layout() const {
  const auto is_sized = [](nb::handle type, std::size_t bytes) {
    return type.is_type() && static_cast<std::size_t>(slots_of(type)->tp_basicsize) == bytes;
  };
  if (!is_sized(memory_type_, sizeof(MemoryFields)) ||
      !is_sized(pointer_type_, sizeof(PointerFields))) {
    return false;
  }
  const nb::list owner;
  const nb::object memory = memory_type_(0x7000, 0x500, owner, 3);
  const nb::object pointer = pointer_type_(memory, 0x10);
  const auto& whole = fields_of<MemoryFields>(memory);
  const auto& part = fields_of<PointerFields>(pointer);
  return whole.address == 0x7000 && whole.bytes == 0x500 && whole.device == 3 &&
         whole.owner == owner.ptr() && part.address == 0x7010 && part.device == 3 &&
         part.memory == memory.ptr();
}

nb::object CupyPointers::make(std::intptr_t address, std::size_t bytes, nb::object owner,
                              int device) const {
  if (!is_direct_) return pointer_type_(memory_type_(address, bytes, owner, device), 0);
  const auto blank = [&](nb::handle type) {
    return checked(slots_of(type)->tp_new(slots_of(type), no_arguments_.ptr(), nullptr));
  };
  nb::object memory = blank(memory_type_);
  auto& whole = fields_of<MemoryFields>(memory);
  whole.address = address;
  whole.bytes = bytes;
  whole.device = device;
  put(whole.owner, std::move(owner));

  nb::object pointer = blank(pointer_type_);
  auto& part = fields_of<PointerFields>(pointer);
  part.address = address;
  part.device = device;
  put(part.memory, std::move(memory));
  return pointer;
}

}  // namespace memlane::plugins
