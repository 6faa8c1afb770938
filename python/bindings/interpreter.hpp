// Leaving and entering the interpreter safely: from any thread, and while it shuts down.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

namespace memlane::python {

namespace nb = nanobind;

/// Notes the main thread, and hooks exit and fork.
void watch_interpreter();

/// Whether exit has begun. From then on, what would need Python or a wait is leaked.
[[nodiscard]] bool is_exiting() noexcept;

/// Only this thread runs signal handlers.
[[nodiscard]] bool is_main_thread() noexcept;

[[noreturn]] void sleep_until_exit() noexcept;

/// Python ends a thread that wants the GIL during shutdown by unwinding its stack, which C++ frames
/// do not survive. `work` is a call of Python's C API; if it ends that way, the thread sleeps.
template <typename Work>
decltype(auto) outliving_shutdown(Work work) {
  try {
    return work();
  } catch (...) {
    if (std::current_exception()) throw;  // That unwinding is not a C++ exception.
    sleep_until_exit();
  }
}

/// The new reference that `work` gives, where it may run Python code. Throws for a null one.
template <typename Work>
nb::object checked(Work work) {
  PyObject* result = outliving_shutdown(work);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// The attribute, or an invalid object if there is none. Other errors of a property are thrown.
[[nodiscard]] nb::object find_attribute(nb::handle object, const char* name);

/// Calls Python code. `keywords` is a tuple that names the last arguments.
nb::object call(nb::handle function, std::initializer_list<nb::handle> arguments = {},
                nb::handle keywords = {});

/// Calls a function in one of the package's modules, such as "memlane._streams".
nb::object call_in(const char* module, const char* function,
                   std::initializer_list<nb::handle> arguments = {});

/// Releases the GIL for a scope.
class Unlocked {
 public:
  Unlocked() noexcept : state_(PyEval_SaveThread()) {}
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  PyThreadState* state_;
};

template <typename Work>
decltype(auto) unlocked(Work work) {
  const Unlocked scope;
  return work();
}

/// Runs `work` with the GIL, from any thread, unless exit has begun. A Python exception that
/// escapes it goes to `sys.unraisablehook`, in the name of `culprit`.
void enter_python(nb::handle culprit, const std::function<void()>& work) noexcept;

/// An owner that any thread may drop, under any lock. `release(object)` runs with the GIL: at once
/// if the thread has it, else as soon as a thread that has it comes by.
[[nodiscard]] std::shared_ptr<void> share(void* object, void (*release)(void*));
[[nodiscard]] std::shared_ptr<void> share(nb::handle object);

/// Deletes without the GIL, because a destructor may wait for work that needs it. Any thread may
/// call it, even after Python has gone.
template <typename T>
void delete_unlocked(T* object) noexcept {
  if (is_exiting()) return;
  std::optional<Unlocked> scope;
  if (PyGILState_Check() != 0) scope.emplace();
  delete object;
}

/// Makes Python drop its instances of a shared handle as `delete_unlocked` does.
template <typename Handle>
void drop_instances_unlocked(nb::handle type) {
  auto* slots = reinterpret_cast<PyTypeObject*>(type.ptr());
  static const destructor inherited = slots->tp_dealloc;
  slots->tp_dealloc = [](PyObject* self) {
    if (!nb::inst_ready(self)) return inherited(self);
    auto* last = new Handle(*nb::inst_ptr<Handle>(self));
    inherited(self);
    delete_unlocked(last);
  };
}

}  // namespace memlane::python
