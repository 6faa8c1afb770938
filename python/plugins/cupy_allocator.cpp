#include "cupy_allocator.hpp"

#include <limits>
#include <stdexcept>
#include <vector>

#include <memlane/detail/framework.hpp>

#include "cupy_device.hpp"

namespace memlane::plugins {
namespace {

/// Larger requests could not be rounded or summed.
constexpr std::size_t kLargestRequest = std::numeric_limits<std::size_t>::max() / 4;

void free_block(PyObject* owner) noexcept {
  auto* block = static_cast<CupyBlock*>(PyCapsule_GetPointer(owner, nullptr));
  block->device->free(std::unique_ptr<CupyBlock>(block));
}

nb::object make_owner(std::unique_ptr<CupyBlock> block) {
  PyObject* owner = PyCapsule_New(block.get(), nullptr, free_block);
  if (owner == nullptr) {
    CupyDevice* device = block->device;
    device->free(std::move(block));
    throw nb::python_error();
  }
  static_cast<void>(block.release());
  return nb::steal(owner);
}

/// Allocates one kind of memory on CuPy's current device.
/// It gives `pointer_type(memory_type(address, size, owner, device), 0)`, or calls `fail`.
class CupyAllocator {
 public:
  CupyAllocator(MemoryKind kind, CupyCurrent current, nb::object open_device,
                nb::object memory_type, nb::object pointer_type, nb::object fail)
      : kind_(kind),
        current_(std::move(current)),
        open_device_(std::move(open_device)),
        pointers_(std::move(memory_type), std::move(pointer_type)),
        fail_(std::move(fail)) {
    if (kind == MemoryKind::pinned) detail::framework::share_pinned_with_children();
  }

  nb::object allocate(nb::handle size) {
    const std::size_t requested = PyLong_AsSize_t(checked(PyNumber_Index(size.ptr())).ptr());
    if (requested > kLargestRequest) {
      if (PyErr_Occurred() != nullptr) throw nb::python_error();
      return fail_(requested);
    }
    const int index = current_.device();
    if (requested == 0) return pointers_.make(0, 0, nb::none(), index);

    CupyDevice& device = device_at(index);
    const std::size_t bytes = device.size_for(requested);
    std::unique_ptr<CupyBlock> block = device.allocate(bytes, kind_);
    if (!block) return fail_(bytes);
    const auto address = reinterpret_cast<std::intptr_t>(block->pointer);
    return pointers_.make(address, bytes, make_owner(std::move(block)), index);
  }

  [[nodiscard]] bool is_direct() const noexcept {
    return current_.is_direct() && pointers_.is_direct();
  }

 private:
  CupyDevice& device_at(int index) {
    const auto place = static_cast<std::size_t>(index);
    if (place >= devices_.size()) devices_.resize(place + 1);
    if (devices_[place] == nullptr) {
      nb::object opened = open_device_(index);
      devices_[place] = &nb::cast<CupyDevice&>(opened);
      opened.release();  // Arrays may be freed at any point of Python's shutdown.
    }
    return *devices_[place];
  }

  MemoryKind kind_;
  CupyCurrent current_;
  nb::object open_device_;
  CupyPointers pointers_;
  nb::object fail_;
  std::vector<CupyDevice*> devices_;
};

/// A plain built-in function, which Python calls faster than a bound method.
nb::object function_of(const nb::object& allocator) {
  const auto call = [](PyObject* self, PyObject* size) -> PyObject* {
    try {
      return nb::inst_ptr<CupyAllocator>(self)->allocate(size).release().ptr();
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::invalid_argument& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  };
  static PyMethodDef definition{"malloc", call, METH_O, "Allocates from memlane's pool."};
  static_cast<void>(nb::cast<CupyAllocator&>(allocator));
  return checked(PyCFunction_New(&definition, allocator.ptr()));
}

}  // namespace

void bind_cupy(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<CupyCurrent>(module, "CupyCurrent").def(nb::init<nb::handle, nb::handle>());

  nb::class_<CupyDevice>(module, "CupyDevice")
      .def(nb::init<const Pool&, int, CupyCurrent, nb::object>(), "pool"_a, "index"_a, "current"_a,
           "owns_handle"_a)
      .def("expect_capture", &CupyDevice::expect_capture)
      .def("join_capture", &CupyDevice::join_capture)
      .def("release", &CupyDevice::release)
      .def_prop_ro("used_bytes", &CupyDevice::used_bytes)
      .def_prop_ro("free_bytes", &CupyDevice::free_bytes)
      .def_prop_rw("limit", &CupyDevice::limit, &CupyDevice::set_limit);

  nb::class_<CupyAllocator>(module, "CupyAllocator")
      .def(nb::init<MemoryKind, CupyCurrent, nb::object, nb::object, nb::object, nb::object>(),
           "kind"_a, "current"_a, "open_device"_a, "memory_type"_a, "pointer_type"_a, "fail"_a)
      .def("function", function_of)
      .def_prop_ro("is_direct", &CupyAllocator::is_direct);
}

}  // namespace memlane::plugins
