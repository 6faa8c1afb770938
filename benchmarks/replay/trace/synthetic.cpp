#include "replay/trace/synthetic.hpp"

#include <cmath>
#include <random>
#include <utility>

namespace memlane::bench {
namespace {

constexpr unsigned kPercentAllocating = 73;

/// The standard fixes an engine's output but not a distribution's, so these use the engine alone.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::size_t below(std::size_t bound) { return engine_() % bound; }

  std::size_t logarithmic(std::size_t least, std::size_t most) {
    const double unit = static_cast<double>(engine_() >> 11) * 0x1p-53;
    const auto low = static_cast<double>(least);
    return static_cast<std::size_t>(low * std::pow(static_cast<double>(most) / low, unit));
  }

 private:
  std::mt19937_64 engine_;
};

Step free_of(Step allocation) {
  allocation.allocates = false;
  return allocation;
}

}  // namespace

Trace make_replacement_trace(std::size_t blocks, std::size_t replacements, std::uint64_t seed) {
  Trace trace;
  trace.name = std::to_string(blocks) + " live blocks";
  trace.slots = blocks;
  trace.streams = 1;
  trace.steps.reserve(blocks + 2 * replacements);
  Dice dice(seed);
  std::vector<Step> live(blocks);
  const auto allocate = [&](std::size_t slot) {
    live[slot] = {dice.logarithmic(kSmallestLiveBlock, kLargestLiveBlock),
                  static_cast<std::uint32_t>(slot), 0, true};
    trace.steps.push_back(live[slot]);
  };
  for (std::size_t slot = 0; slot < blocks; ++slot) allocate(slot);
  for (std::size_t turn = 0; turn < replacements; ++turn) {
    const std::size_t slot = dice.below(blocks);
    trace.steps.push_back(free_of(live[slot]));
    allocate(slot);
  }
  return trace;
}

Trace make_random_trace(const RandomCase& shape, std::uint64_t seed) {
  Trace trace;
  trace.name = std::to_string(shape.allocations) + " random allocations of up to " +
               std::to_string(shape.largest_bytes >> 20) + " MiB";
  trace.streams = 1;
  Dice dice(seed);
  std::vector<Step> live;
  std::size_t live_bytes = 0;
  while (trace.slots < shape.allocations || !live.empty()) {
    const std::size_t bytes = 1 + dice.below(shape.largest_bytes);
    const bool fits = trace.slots < shape.allocations && live_bytes + bytes < shape.most_live_bytes;
    if (live.empty() || (fits && dice.below(100) < kPercentAllocating)) {
      live.push_back({bytes, static_cast<std::uint32_t>(trace.slots++), 0, true});
      live_bytes += bytes;
      trace.steps.push_back(live.back());
    } else {
      std::swap(live[dice.below(live.size())], live.back());
      live_bytes -= live.back().bytes;
      trace.steps.push_back(free_of(live.back()));
      live.pop_back();
    }
  }
  return trace;
}

}  // namespace memlane::bench
