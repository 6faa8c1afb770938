#include "replay/trace/passes.hpp"

#include <algorithm>

namespace memlane::bench {
namespace {

// A large size moves up or down by a share in this range: enough that no allocator can live on
// exact matches from the pass before, too little to make it another workload.
constexpr double kLeastChange = 0.005;
constexpr double kMostChange = 0.015;

/// The output function of SplitMix64.
std::uint64_t mix(std::uint64_t value) noexcept {
  value += 0x9E3779B97F4A7C15;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

std::size_t vary(std::size_t bytes, std::uint64_t key) noexcept {
  if (bytes < kSmallestVariedSize) return bytes;
  const std::uint64_t random = mix(key ^ bytes);
  const double unit = static_cast<double>(random >> 11) * 0x1p-53;
  const double share = kLeastChange + unit * (kMostChange - kLeastChange);
  const auto change = static_cast<std::size_t>(static_cast<double>(bytes) * share);
  return (random & 1) != 0 ? bytes + change : bytes - change;
}

}  // namespace

Pass Passes::prepare(unsigned number) noexcept {
  const std::uint64_t key = mix(mix(seed_) + number);
  Pass pass{.steps = steps_, .number = number};
  std::size_t live = 0;
  for (std::size_t at = 0; at < steps_.size(); ++at) {
    Step& step = steps_[at];
    const std::size_t recorded = trace_->steps[at].bytes;
    step.bytes = number == 0 ? recorded : vary(recorded, key);
    live = step.allocates ? live + step.bytes : live - step.bytes;
    if (live > pass.peak_live) {
      pass.peak_live = live;
      pass.steps_to_peak = at + 1;
    }
  }
  return pass;
}

std::size_t Passes::peak_live() noexcept {
  std::size_t peak = 0;
  for (unsigned number = 0; number < count_; ++number) {
    peak = std::max(peak, prepare(number).peak_live);
  }
  return peak;
}

}  // namespace memlane::bench
