#include "soak/watchdog.hpp"

#include <unistd.h>

#include <algorithm>
#include <string>

#include "soak/verdict.hpp"

namespace memlane::testing::soak {

Watchdog::Watchdog(std::size_t threads)
    : pulses_(threads), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::watch(const std::stop_token& stop) const {
  while (std::ranges::none_of(pulses_, &Pulse::has_stopped)) {
    if (stop.stop_requested()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  std::string cause = "a step has taken over " + std::to_string(kLongestStep.count()) + " s";
  for (std::size_t thread = 0; thread < pulses_.size(); ++thread) {
    const char* activity = pulses_[thread].activity();
    if (activity == nullptr) continue;
    cause += "\nthread " + std::to_string(thread) + ": " + activity +
             (pulses_[thread].has_stopped() ? " (stuck)" : "");
  }
  alarm(5);  // The report asks the driver too.
  fail(cause);
}

}  // namespace memlane::testing::soak
