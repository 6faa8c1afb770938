#include "interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>

namespace memlane::python {
namespace {

struct Release {
  void* object;
  void (*release)(void*);
  Release* next = nullptr;
};

std::atomic<bool> exiting{false};
std::atomic<int> visitors{0};
std::atomic<unsigned long> main_thread{0};
std::atomic<Release*> postponed{nullptr};

/// Holds back exit while a thread without the GIL calls into the interpreter.
class Visit {
 public:
  Visit() noexcept { ++visitors; }
  ~Visit() { --visitors; }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  explicit operator bool() const noexcept { return !exiting; }
};

/// The GIL is held, and an exception may be on its way.
void run(const Release& due) noexcept {
  const nb::error_scope keep_pending_exception;
  outliving_shutdown([&] { due.release(due.object); });
}

int run_postponed(void* /*unused*/ = nullptr) noexcept {
  if (postponed.load(std::memory_order_relaxed) == nullptr) return 0;
  for (Release* next = postponed.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Release> due(next);
    next = due->next;
    run(*due);
  }
  return 0;
}

void postpone(const Release& due) noexcept {
  auto* entry = new (std::nothrow) Release(due);
  if (entry == nullptr) return;
  Release* first = postponed;
  do {
    entry->next = first;
  } while (!postponed.compare_exchange_weak(first, entry));
  // If Python's queue is full, the next call that gives up the GIL does the work.
  if (first == nullptr) Py_AddPendingCall(run_postponed, nullptr);
}

/// Other exit handlers may still use memlane, so exit begins only when `atexit` has run them all
/// and lets go of their arguments. It also does that, without running them, in some forked
/// children.
void hook_exit() {
  static bool handlers_ran = false;
  const nb::capsule last_word(&handlers_ran, [](void* /*unused*/) noexcept {
    if (!handlers_ran) return;
    exiting = true;
    const Unlocked scope;
    while (visitors > 0) std::this_thread::yield();
  });
  const nb::object handler =
      nb::cpp_function([](nb::handle /*last_word*/) { handlers_ran = true; });
  nb::module_::import_("atexit").attr("register")(handler, last_word);
}

}  // namespace

void watch_interpreter() {
  const nb::object main = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<unsigned long>(main.attr("ident"));
  hook_exit();
  pthread_atfork(nullptr, nullptr, [] {
    visitors = 0;
    main_thread = PyThread_get_thread_ident();
  });
}

bool is_exiting() noexcept { return exiting; }

bool is_main_thread() noexcept { return PyThread_get_thread_ident() == main_thread; }

void sleep_until_exit() noexcept {
  for (;;) pause();
}

nb::object find_attribute(nb::handle object, const char* name) {
  PyObject* found = outliving_shutdown([&] { return PyObject_GetAttrString(object.ptr(), name); });
  if (found == nullptr && PyErr_ExceptionMatches(PyExc_AttributeError) == 0) {
    throw nb::python_error();
  }
  PyErr_Clear();
  return nb::steal(found);
}

nb::object call(nb::handle function, std::initializer_list<nb::handle> arguments,
                nb::handle keywords) {
  static_assert(sizeof(nb::handle) == sizeof(PyObject*));
  const std::size_t positional = arguments.size() - (keywords ? nb::len(keywords) : 0);
  return checked([&] {
    return PyObject_Vectorcall(function.ptr(),
                               reinterpret_cast<PyObject* const*>(arguments.begin()), positional,
                               keywords.ptr());
  });
}

nb::object call_in(const char* module, const char* function,
                   std::initializer_list<nb::handle> arguments) {
  nb::object found = nb::borrow(PyDict_GetItemString(PyImport_GetModuleDict(), module));
  if (!found.is_valid() || !nb::hasattr(found, function)) {
    found = checked([&] { return PyImport_ImportModule(module); });
  }
  return call(nb::getattr(found, function), arguments);
}

Unlocked::~Unlocked() {
  outliving_shutdown([&] { PyEval_RestoreThread(state_); });
  run_postponed();
}

void enter_python(nb::handle culprit, const std::function<void()>& work) noexcept {
  PyGILState_STATE state{};
  if (const Visit visit; visit) {
    state = PyGILState_Ensure();
  } else {
    return;
  }
  outliving_shutdown([&] {
    try {
      work();
    } catch (nb::python_error& error) {
      // A Ctrl-C is meant for the program, and not for the callback that happened to be running.
      if (is_main_thread() && error.matches(PyExc_KeyboardInterrupt)) {
        PyErr_SetInterrupt();
      } else {
        error.discard_as_unraisable(culprit);
      }
    }
    PyGILState_Release(state);
  });
}

std::shared_ptr<void> share(void* object, void (*release)(void*)) {
  return {object, [release](void* unowned) {
            {
              const Visit visit;
              if (!visit) return;
              if (PyGILState_Check() == 0) return postpone({unowned, release});
            }
            run({unowned, release});
          }};
}

std::shared_ptr<void> share(nb::handle object) {
  return share(object.inc_ref().ptr(), [](void* held) { Py_DECREF(static_cast<PyObject*>(held)); });
}

}  // namespace memlane::python
