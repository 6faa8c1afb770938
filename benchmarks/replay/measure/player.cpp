#include "replay/measure/player.hpp"

#include <algorithm>
#include <utility>

namespace memlane::bench {
namespace {

/// Reading the clock then adds under a nanosecond to a call.
constexpr std::size_t kCallsPerClockReading = 64;

}  // namespace

Stretch Player::play(std::size_t calls, Seconds limit) {
  const auto start = std::chrono::steady_clock::now();
  Seconds time{};
  std::size_t made = 0;
  do {
    const std::size_t count =
        std::min({kCallsPerClockReading, calls - made, pass_.steps.size() - next_});
    replayer_.run(*allocator_, pass_, next_, next_ + count);
    next_ = (next_ + count) % pass_.steps.size();
    made += count;
    time = std::chrono::steady_clock::now() - start;
  } while (made < calls && time < limit);
  return {made, 1e9 * time.count() / static_cast<double>(made), made == calls};
}

void Player::free_live_blocks() {
  replayer_.free_live_blocks(*allocator_, pass_.steps.first(std::exchange(next_, 0)));
}

}  // namespace memlane::bench
