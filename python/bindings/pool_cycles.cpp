#include "pool_cycles.hpp"

#include <unordered_map>

#include <memlane/pool.hpp>

namespace memlane::python {
namespace {

/// A pool's callback, which the library holds, or an arena's pool, which this does.
struct Referent {
  PyObject* object = nullptr;
  std::weak_ptr<void> reference = {};
  std::shared_ptr<void> held = nullptr;
};

/// By the pool or the arena. Guarded by the GIL.
std::unordered_map<PyObject*, Referent>& referents() {
  static auto* const all = new std::unordered_map<PyObject*, Referent>;
  return *all;
}

int visit_referent(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const auto entry = referents().find(self);
  if (entry != referents().end() && !entry->second.reference.expired()) {
    Py_VISIT(entry->second.object);
  }
  return 0;
}

int clear_callback(PyObject* self) {
  if (referents().erase(self) == 0 || is_exiting()) return 0;
  try {
    unlocked([&] { nb::inst_ptr<Pool>(self)->set_out_of_memory_callback(nullptr); });
  } catch (const std::exception&) {
    // The GPU is lost to this process, so its pool calls nothing.
  }
  return 0;
}

template <typename Handle>
void forget_instances(nb::handle type) {
  auto* slots = reinterpret_cast<PyTypeObject*>(type.ptr());
  static const destructor inherited = slots->tp_dealloc;
  slots->tp_dealloc = [](PyObject* self) {
    const auto entry = referents().extract(self);  // Goes after the instance.
    inherited(self);
  };
}

}  // namespace

const PyType_Slot* pool_slots() {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(visit_referent)},
                                      {Py_tp_clear, reinterpret_cast<void*>(clear_callback)},
                                      {0, nullptr}};
  return slots;
}

const PyType_Slot* arena_slots() {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(visit_referent)},
                                      {0, nullptr}};
  return slots;
}

void forget_on_deallocation(nb::handle pool_type, nb::handle arena_type) {
  forget_instances<Pool>(pool_type);
  forget_instances<Arena>(arena_type);
}

void note_callback(nb::handle pool, const std::shared_ptr<void>& callback, bool is_maker) {
  if (!is_maker && !referents().contains(pool.ptr())) return;
  referents()[pool.ptr()] = {static_cast<PyObject*>(callback.get()), callback};
}

void note_pool_of(nb::handle arena, nb::handle pool) {
  const std::shared_ptr<void> held = share(pool);
  referents()[arena.ptr()] = {pool.ptr(), held, held};
}

nb::object pool_of(nb::handle arena) { return nb::borrow(referents().at(arena.ptr()).object); }

}  // namespace memlane::python
