#include "residency/eviction_choice.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

namespace memlane::detail {
namespace {

/// The outsized blocks are at most this share of the frozen ones, so that the rest can be spread.
constexpr std::size_t kFrozenPerOutsizedByte = 8;

/// The resident block that is farthest from evicted bytes, weighing each by its nearness; null if
/// none is left. A step repeats, so the ends are neighbours.
Candidate* loneliest(std::span<Candidate> blocks) {
  std::vector<double> crowding(blocks.size());
  double total = 0;
  double evicted = 0;
  for (const Candidate& each : blocks) {
    total += static_cast<double>(each.resident + each.evicted);
    evicted += static_cast<double>(each.evicted);
  }
  // A block's weight falls off over about the distance between two evicted ones.
  const double sparseness = evicted == 0 ? 1 : total / evicted;
  const double kept = sparseness / (sparseness + 0.5);
  for (const bool is_forward : {true, false}) {
    double carried = 0;
    for (std::size_t step = 0; step != 2 * blocks.size(); ++step) {
      const std::size_t at =
          is_forward ? step % blocks.size() : blocks.size() - 1 - step % blocks.size();
      if (step >= blocks.size()) crowding[at] += carried;
      carried = carried * kept + static_cast<double>(blocks[at].evicted);
    }
  }
  Candidate* best = nullptr;
  double least = 0;
  for (std::size_t at = 0; at != blocks.size(); ++at) {
    if (blocks[at].resident == 0) continue;
    if (best != nullptr && crowding[at] >= least) continue;
    best = &blocks[at];
    least = crowding[at];
  }
  return best;
}

}  // namespace

void mark_outsized(std::span<Candidate> candidates) {
  std::map<std::size_t, std::size_t, std::greater<>> bytes_by_use;
  std::size_t frozen = 0;
  for (const Candidate& each : candidates) {
    if (each.role != Role::frozen) continue;
    bytes_by_use[each.bytes_per_use] += each.resident + each.evicted;
    frozen += each.resident + each.evicted;
  }
  std::size_t largest = 0;
  const auto usual = std::ranges::find_if(bytes_by_use, [&](const auto& entry) {
    return (largest += entry.second) > frozen / kFrozenPerOutsizedByte;
  });
  for (Candidate& each : candidates) {
    if (each.role == Role::frozen && each.bytes_per_use > usual->first) each.role = Role::outsized;
  }
}

std::vector<Candidate> choose_evictions(std::vector<Candidate> candidates, std::size_t bytes) {
  std::ranges::sort(candidates, {},
                    [](const Candidate& each) { return std::tuple(each.role, each.order); });
  std::vector<Candidate> chosen;
  for (auto first = candidates.begin(); first != candidates.end() && bytes != 0;) {
    const auto end = std::ranges::upper_bound(candidates, first->role, {}, &Candidate::role);
    while (Candidate* next = bytes != 0 ? loneliest({first, end}) : nullptr) {
      chosen.push_back(*next);
      bytes -= std::min(bytes, next->resident);
      next->evicted += next->resident;
      next->resident = 0;
    }
    first = end;
  }
  return chosen;
}

}  // namespace memlane::detail
