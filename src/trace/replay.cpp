#include "trace/replay.hpp"

#include <algorithm>
#include <chrono>

#include <memlane/detail/dry_pool.hpp>
#include <memlane/error.hpp>

#include "trace/search.hpp"

namespace memlane::trace {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kEventsPerLookAtClock = 64;
constexpr std::chrono::milliseconds kProgressInterval{50};

std::optional<ReplayFailure> play_events(Player& player, const PoolTrace& trace, std::size_t begin,
                                         std::size_t end) {
  for (std::size_t at = begin; at < end; ++at) {
    try {
      player.play(trace.events[at]);
    } catch (const OutOfMemory& error) {
      const OutOfMemory::Figures& figures = error.figures();
      return ReplayFailure{at, figures.requested_bytes, figures.live_bytes, figures.reserved_bytes};
    }
  }
  return std::nullopt;
}

}  // namespace

ReplayResult replay(const PoolTrace& trace, const ReplaySetup& setup) {
  Player player(trace, setup.device, setup.limit);
  ReplayResult result{.used_device = uses_device(trace, setup.device)};
  const Clock::time_point start = Clock::now();
  Clock::time_point next_report = start;
  const std::size_t count = trace.events.size();
  for (std::size_t done = 0; done < count && !result.failure; done += kEventsPerLookAtClock) {
    if (setup.progress && Clock::now() >= next_report) {
      setup.progress(done);
      next_report = Clock::now() + kProgressInterval;
    }
    result.failure =
        play_events(player, trace, done, std::min(done + kEventsPerLookAtClock, count));
  }
  result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  const PoolStats stats = player.stats();
  result.peak_live_bytes = stats.peak_live_bytes;
  result.peak_reserved_bytes = stats.peak_reserved_bytes;
  result.page_moves = stats.page_moves;
  result.driver_calls = stats.driver_calls;
  return result;
}

std::optional<std::size_t> find_least_limit(const PoolTrace& trace, ReplaySetup setup) {
  constexpr std::size_t kStep = std::size_t{2} << 20;
  constexpr std::size_t kPeaksPerMargin = 50;
  const std::size_t capacity =
      uses_device(trace, setup.device) ? setup.device.mem_info().total : detail::kDryPoolCapacity;
  const std::size_t least = (trace.peak_live_bytes + kStep - 1) / kStep;
  const auto steps = find_least(least, least / kPeaksPerMargin, capacity / kStep, [&](auto tried) {
    setup.limit = tried * kStep;
    return !replay(trace, setup).failure;
  });
  return steps ? std::optional(*steps * kStep) : std::nullopt;
}

}  // namespace memlane::trace
