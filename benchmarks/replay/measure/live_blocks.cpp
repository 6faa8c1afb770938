#include "replay/measure/live_blocks.hpp"

#include <algorithm>

#include "replay/measure/instructions.hpp"
#include "replay/trace/synthetic.hpp"

namespace memlane::bench {
namespace {

constexpr std::size_t kTimedReplacements = 100'000;

}  // namespace

std::optional<LiveBlockCost> measure_live_blocks(Allocator& allocator, std::size_t blocks,
                                                 std::uint64_t seed,
                                                 const LiveBlockLimits& limits) {
  // Enough to replace most blocks, so that the free memory is scattered as it will stay.
  const std::size_t settling = std::max(blocks, kTimedReplacements);
  const Trace trace = make_replacement_trace(blocks, settling + kTimedReplacements, seed);
  Player player(trace, allocator);
  if (!player.play(blocks, limits.filling).complete) return std::nullopt;

  LiveBlockCost cost;
  cost.settled = player.play(2 * settling, limits.settling).complete;
  const EventCounter instructions;
  {
    const CallgrindScope scope;
    cost.timed = player.play(2 * kTimedReplacements, limits.timing);
  }
  if (const std::optional<std::uint64_t> count = instructions.count()) {
    cost.instructions_per_call =
        static_cast<double>(*count) / static_cast<double>(cost.timed.calls);
  }
  return cost;
}

}  // namespace memlane::bench
