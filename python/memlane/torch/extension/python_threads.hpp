// Takes the GIL from inside an allocation: to hold Python's threads, or to call Python.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

namespace memlane::torch_plugin {

/// The interpreter's own functions, which Python passes in.
struct Interpreter {
  int (*is_initialized)() = nullptr;
  int (*has_lock)() = nullptr;
  int (*take_lock)() = nullptr;
  void (*release_lock)(int) = nullptr;
};

/// Null unless spilling is on, and the interpreter has a GIL.
inline Interpreter interpreter;

/// The caller may have a lock that the GIL's holder is waiting for. So another thread takes the
/// GIL, and the caller gives up on that after this long.
inline constexpr std::chrono::seconds kLongestWaitForPython{2};

inline bool has_interpreter() noexcept {
  return interpreter.take_lock != nullptr && interpreter.is_initialized() != 0;
}

/// Keeps the GIL from all other threads while the result is held. Null if it cannot be had.
inline std::shared_ptr<const void> hold_python_threads() {
  if (!has_interpreter()) return nullptr;
  const auto end = std::make_shared<std::promise<void>>();  // Dropping it ends the hold.
  if (interpreter.has_lock() != 0) return end;
  std::promise<void> taken;
  const std::future<void> has_taken = taken.get_future();
  try {
    std::thread([taken = std::move(taken), has_ended = end->get_future()]() mutable {
      const int state = interpreter.take_lock();
      taken.set_value();
      has_ended.wait();
      interpreter.release_lock(state);
    }).detach();
  } catch (const std::system_error&) {
    return nullptr;
  }
  return has_taken.wait_for(kLongestWaitForPython) == std::future_status::ready ? end : nullptr;
}

/// Calls `call` with the GIL, on a thread that has none of the caller's modes, and waits for it. It
/// is not called if the caller has the GIL, or no thread can get it.
inline void call_python(std::function<void()> call) {
  if (!has_interpreter() || interpreter.has_lock() != 0) return;
  const auto is_decided = std::make_shared<std::atomic<bool>>(false);
  std::promise<void> ended;
  const std::future<void> has_ended = ended.get_future();
  try {
    std::thread([call = std::move(call), is_decided, ended = std::move(ended)]() mutable {
      const int state = interpreter.take_lock();
      if (!is_decided->exchange(true)) call();
      interpreter.release_lock(state);
      ended.set_value();
    }).detach();
  } catch (const std::system_error&) {
    return;
  }
  static_cast<void>(has_ended.wait_for(kLongestWaitForPython));
  if (is_decided->exchange(true)) has_ended.wait();
}

}  // namespace memlane::torch_plugin
