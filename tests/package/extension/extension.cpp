// extension.allocate(bytes) gives the address of that many sevens in the CPU's default pool.
#include <Python.h>

#include <algorithm>
#include <array>

#include <memlane/adaptors/allocator.hpp>

namespace {

PyObject* allocate(PyObject* /*module*/, PyObject* size) {
  const std::size_t bytes = PyLong_AsSize_t(size);
  if (PyErr_Occurred() != nullptr) return nullptr;
  char* block = memlane::HostAllocator<char>().allocate(bytes);
  std::fill_n(block, bytes, 7);
  return PyLong_FromVoidPtr(block);
}

std::array<PyMethodDef, 2> methods = {{{"allocate", allocate, METH_O, nullptr}, {}}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "extension", nullptr, 0, methods.data(), {}, {}, {}, {}};

}  // namespace

PyMODINIT_FUNC PyInit_extension() { return PyModule_Create(&definition); }
