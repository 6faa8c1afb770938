#include "waiting.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "interpreter.hpp"
#include "unfinished.hpp"

namespace memlane::python {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// The shortest sleep takes about 60 µs, so a wait spins until that is a small share of it.
constexpr Seconds kSpinTime{500e-6};
constexpr double kWaitPerSleep = 64;
constexpr Seconds kLongestSleep{2e-3};
constexpr Seconds kSignalInterval{20e-3};

struct Work {
  NativeStream stream;
  Device device;
  std::function<bool()> ready;
};

Unfinished<Work>& backlog() {
  static auto* const work = new Unfinished<Work>;
  return *work;
}

}  // namespace

bool wait_until(const std::function<bool()>& is_done, double seconds) {
  const Clock::time_point start = Clock::now();
  for (;;) {
    {
      const Unlocked scope;
      const Seconds next_check = Clock::now() - start + kSignalInterval;
      for (Seconds waited{0}; waited < next_check; waited = Clock::now() - start) {
        if (is_done()) return true;
        if (waited.count() >= seconds) return false;
        if (waited < kSpinTime) {
          std::this_thread::yield();
        } else {
          std::this_thread::sleep_for(std::min(waited / kWaitPerSleep, kLongestSleep));
        }
      }
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

void wait_for(const Event& event) {
  if (!is_main_thread()) return unlocked([&] { event.synchronize(); });
  wait_until([&] { return event.ready(); });
}

void wait_for(const Stream& stream) {
  if (is_main_thread() && !stream.is_capturing()) {
    const Device device = stream.device();
    if (device.type() != DeviceType::cpu) wait_for(unlocked([&] { return stream.record(); }));
    for (const Work& work : backlog().list()) {
      const bool is_own = work.stream == stream.native() && work.device == device;
      if (is_own && !work.ready()) wait_until(work.ready);
    }
  }
  unlocked([&] { stream.synchronize(); });
}

void wait_for_end(const Task& task) {
  if (task.ready()) return;
  if (is_main_thread()) {
    wait_until([&] { return task.ready(); });
    return;
  }
  const Unlocked scope;
  try {
    task.wait();
  } catch (const std::exception&) {
    if (!task.ready()) throw;
  }
}

void follow(const Stream& follower, const Stream& leader) {
  if (follower == leader) return;
  // A graph cannot wait for work outside it, so the host does.
  if (follower.is_capturing() && !leader.is_capturing()) return leader.synchronize();
  follower.wait(leader.record());
}

void add_to_backlog(const Stream& stream, std::function<bool()> has_ended) {
  backlog().add({stream.native(), stream.device(), std::move(has_ended)});
}

bool has_backlog() { return backlog().any(); }

}  // namespace memlane::python
