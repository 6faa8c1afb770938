#include "foreign.hpp"

#include "arguments.hpp"
#include "objects.hpp"

namespace memlane::python {
namespace {

ForeignArray read(nb::handle object, const char* what, const Purpose& purpose) {
  const auto has = [&](const char* name) { return find_attribute(object, name).is_valid(); };
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    nb::object memory;
    try {
      memory = to_memoryview(object);
    } catch (const nb::python_error& error) {
      // A class has the buffer protocol even for those of its arrays that are on a GPU.
      if (!error.matches(PyExc_Exception) || !has("__dlpack__")) throw;
    }
    if (memory.is_valid()) return read_buffer(memory);
  }
  if (has("__dlpack__")) return read_dlpack(object, purpose);
  if (has("__cuda_array_interface__")) return read_cuda_array(object, purpose);
  fail_type(what, "an array with the buffer protocol, DLPack or the CUDA array interface", object);
}

Range borrow(ForeignArray& array, const Purpose& purpose) {
  Device device = array.device;
  if (!array.stream && purpose.is_operand) {
    // On the copy's own stream, host memory does not bring the CPU's default stream into it.
    array.stream = to_stream(purpose.stream, device);
    if (array.stream) device = array.stream.device();
  } else if (!array.stream) {
    array.stream = purpose.stream_on(device);
  }
  array.traits.lasting = !purpose.is_operand;
  MemoryView memory = MemoryView::borrow(
      array.data, array.layout.span(), device,
      {.kind = array.kind, .stream = array.stream, .owner = std::move(array.owner)});
  return Range(Backing::borrow(std::move(memory), array.traits));
}

void require_packed(const Layout& layout, const char* what) {
  if (layout.is_packed()) return;
  fail(PyExc_ValueError, std::string(what) + " is not C-contiguous: its shape is " +
                             nb::repr(to_tuple(layout.shape)).c_str() + " and its strides are " +
                             nb::repr(to_tuple(layout.strides)).c_str() +
                             "; a Tensor can copy with strides");
}

}  // namespace

Stream Purpose::stream_on(const Device& device) const {
  Stream chosen = to_stream(stream, device);
  if (chosen && chosen.device() == device) return chosen;
  if (!chosen || is_operand) return unlocked([&] { return device.default_stream(); });
  fail(PyExc_ValueError, "the stream belongs to " + to_string(chosen.device()) +
                             ", and the array is on " + to_string(device));
}

Array adopt(ForeignArray array, const Purpose& purpose) {
  if (!array.type) {
    fail(PyExc_TypeError,
         "the array's elements, " + array.type_name + ", match no memlane.ElementType");
  }
  Range range = borrow(array, purpose);
  return {std::move(range), *array.type, std::move(array.layout)};
}

Array to_array(nb::handle object, const char* what, const Purpose& purpose) {
  if (nb::isinstance<MemoryObject>(object)) return array_of(object);
  return adopt(read(object, what, purpose), purpose);
}

Range to_range(nb::handle object, const char* what, const Purpose& purpose) {
  if (nb::isinstance<TensorObject>(object)) {
    require_packed(nb::cast<const TensorObject&>(object).layout, what);
  }
  if (nb::isinstance<MemoryObject>(object)) return nb::cast<const MemoryObject&>(object).range;
  ForeignArray array = read(object, what, purpose);
  require_packed(array.layout, what);
  return borrow(array, purpose);
}

Range to_part(const char* operation, const Range& range, nb::handle offset, nb::handle size_bytes) {
  const std::size_t begin = to_optional_size(offset, "offset").value_or(0);
  const std::size_t rest = range.size - std::min(begin, range.size);
  return range.part(operation, begin, to_optional_size(size_bytes, "size_bytes").value_or(rest));
}

}  // namespace memlane::python
