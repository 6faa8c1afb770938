#include "trace/replay.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <vector>

#include <memlane/detail/dry_pool.hpp>
#include <memlane/error.hpp>
#include <memlane/pool.hpp>

#include "trace/search.hpp"

namespace memlane::trace {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kEventsPerLookAtClock = 64;
constexpr std::chrono::milliseconds kProgressInterval{50};

bool uses_device(const PoolTrace& trace, const ReplaySetup& setup) {
  return setup.device.type() != DeviceType::cpu && trace.kind == "device";
}

Pool make_pool(const PoolTrace& trace, const ReplaySetup& setup) {
  const PoolOptions options = options_for_replay(trace, setup.limit);
  Pool pool =
      uses_device(trace, setup) ? Pool(setup.device, options) : detail::make_dry_pool(options);
  pool.set_limit(setup.limit);
  return pool;
}

class Replayer {
 public:
  Replayer(const PoolTrace& trace, const ReplaySetup& setup)
      : trace_(&trace), pool_(make_pool(trace, setup)), pointers_(trace.blocks.size()) {
    while (streams_.size() < trace.streams) streams_.emplace_back(pool_.device());
  }

  std::optional<ReplayFailure> run(std::size_t begin, std::size_t end) {
    for (std::size_t at = begin; at < end; ++at) {
      try {
        make_call(trace_->events[at]);
      } catch (const OutOfMemory& error) {
        const OutOfMemory::Figures& figures = error.figures();
        return ReplayFailure{at, figures.requested_bytes, figures.live_bytes,
                             figures.reserved_bytes};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] PoolStats stats() const { return pool_.stats(); }

 private:
  void make_call(const Event& event) {
    const Stream& stream = streams_[event.stream];
    if (event.action == Action::allocate) {
      const Block& block = trace_->blocks[event.block];
      const std::size_t alignment = std::size_t{1} << block.alignment_log2;
      pointers_[event.block] =
          pool_.allocate(block.bytes, stream, std::max(alignment, kDefaultAlignment));
    } else if (event.action == Action::free) {
      pool_.deallocate(pointers_[event.block], stream);
    } else if (event.action == Action::use) {
      pool_.record_use(pointers_[event.block], stream);
    }
  }

  const PoolTrace* trace_;
  std::vector<Stream> streams_;
  Pool pool_;  // Takes the blocks that are still live with it.
  std::vector<void*> pointers_;
};

}  // namespace

PoolOptions options_for_replay(const PoolTrace& trace, std::optional<std::size_t> limit) {
  return {.limit = limit.value_or(std::numeric_limits<std::size_t>::max()),
          .move_pages = trace.kind != "pinned" && trace.kind != "managed" && trace.kind != "shared",
          .pass_through = false,
          .guard = GuardMode::off,
          .report_leaks = false,
          .stream_waits = true,
          .spill = false};
}

ReplayResult replay(const PoolTrace& trace, const ReplaySetup& setup) {
  Replayer replayer(trace, setup);
  ReplayResult result{.used_device = uses_device(trace, setup)};
  const Clock::time_point start = Clock::now();
  Clock::time_point next_report = start;
  const std::size_t count = trace.events.size();
  for (std::size_t done = 0; done < count && !result.failure; done += kEventsPerLookAtClock) {
    if (setup.progress && Clock::now() >= next_report) {
      setup.progress(done);
      next_report = Clock::now() + kProgressInterval;
    }
    result.failure = replayer.run(done, std::min(done + kEventsPerLookAtClock, count));
  }
  result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  const PoolStats stats = replayer.stats();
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
      uses_device(trace, setup) ? setup.device.mem_info().total : detail::kDryPoolCapacity;
  const std::size_t least = (trace.peak_live_bytes + kStep - 1) / kStep;
  const auto steps = find_least(least, least / kPeaksPerMargin, capacity / kStep, [&](auto tried) {
    setup.limit = tried * kStep;
    return !replay(trace, setup).failure;
  });
  return steps ? std::optional(*steps * kStep) : std::nullopt;
}

}  // namespace memlane::trace
