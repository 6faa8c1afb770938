#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace memlane::detail::cuda {

/// Whether `holds` stays true for all of `duration`, with `pause` between two looks. One capture
/// can give way to the next while this thread is not running, so it ends with a stretch in which it
/// has looked all the time.
template <typename Pause, typename Holds>
[[nodiscard]] bool lasts(std::chrono::microseconds duration, Pause pause, Holds holds) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kStretch{40};
  constexpr std::chrono::milliseconds kLongestOvertime{20};
  Clock::time_point last = Clock::now();
  const Clock::time_point end = last + duration;
  for (Clock::time_point since = end; last < since + kStretch && last < end + kLongestOvertime;) {
    if (last < end) pause();
    if (!holds()) return false;
    const Clock::time_point now = Clock::now();
    if (now - std::exchange(last, now) > kStretch / 2) since = std::max(now, end);
  }
  return true;
}

}  // namespace memlane::detail::cuda
