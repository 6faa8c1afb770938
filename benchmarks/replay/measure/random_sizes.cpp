#include "replay/measure/random_sizes.hpp"

#include <algorithm>

namespace memlane::bench {
namespace {

constexpr std::size_t kMostLiveBytes = std::size_t{16'000} << 20;
/// Short passes are repeated until they make this many calls.
constexpr std::size_t kLeastTimedCalls = 100'000;

}  // namespace

std::vector<RandomCase> random_cases(std::size_t device_bytes, std::size_t most_allocations) {
  const std::size_t most_live = std::min(kMostLiveBytes, device_bytes / 2);
  std::vector<RandomCase> cases;
  for (const std::size_t allocations : kRandomAllocations) {
    for (const std::size_t mebibytes : kRandomLargestMiB) {
      const std::size_t largest = mebibytes << 20;
      if (allocations > most_allocations || 2 * largest > most_live) continue;
      cases.push_back({allocations, largest, most_live});
    }
  }
  return cases;
}

RandomCost measure_random_sizes(Allocator& allocator, const RandomCase& shape, std::uint64_t seed,
                                Seconds limit) {
  const Trace trace = make_random_trace(shape, seed);
  const std::size_t pass = trace.steps.size();
  RandomCost cost;
  cost.peak_live = Passes(trace, 0, seed).peak_live();
  Player player(trace, allocator);
  cost.first = player.play(pass, limit);
  cost.timed = player.play((kLeastTimedCalls + pass - 1) / pass * pass, limit);
  cost.usage = allocator.usage();
  player.free_live_blocks();
  return cost;
}

}  // namespace memlane::bench
