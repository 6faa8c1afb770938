#include "waiting.hpp"

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>
#include <vector>

#include "interpreter.hpp"

namespace memlane::python {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// The shortest sleep takes about 60 µs, so a wait spins until that is a small share of it.
constexpr Seconds kSpinTime{500e-6};
constexpr double kWaitPerSleep = 32;
constexpr Seconds kLongestSleep{2e-3};
constexpr Seconds kSignalInterval{20e-3};

struct Work {
  NativeStream stream;
  Device device;
  std::function<bool()> has_ended;
};

/// Guarded by the GIL.
std::deque<Work>& backlog() {
  static auto* const work = new std::deque<Work>;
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
    std::vector<std::function<bool()>> earlier;
    for (const Work& work : backlog()) {
      if (work.stream == stream.native() && work.device == device) {
        earlier.push_back(work.has_ended);
      }
    }
    if (device.type() != DeviceType::cpu) wait_for(unlocked([&] { return stream.record(); }));
    // A stream's host work ends in order, unless it is cancelled.
    while (!earlier.empty()) {
      if (!earlier.back()()) wait_until(earlier.back());
      earlier.pop_back();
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

void add_to_backlog(const Stream& stream, std::function<bool()> has_ended) {
  // Work that is stalled at the front must not make the list grow for ever.
  constexpr std::size_t kLeastSweep = 64;
  static std::size_t next_sweep = kLeastSweep;
  if (has_backlog() && backlog().size() >= next_sweep) {
    std::erase_if(backlog(), [](const Work& work) { return work.has_ended(); });
    next_sweep = 2 * backlog().size() + kLeastSweep;
  }
  backlog().push_back({stream.native(), stream.device(), std::move(has_ended)});
}

bool has_backlog() {
  while (!backlog().empty() && backlog().front().has_ended()) backlog().pop_front();
  return !backlog().empty();
}

}  // namespace memlane::python
