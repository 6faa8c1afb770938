#include "trace/analysis/comparison.hpp"

#include <algorithm>
#include <bit>

#include <memlane/error.hpp>

namespace memlane::trace {
namespace {

constexpr std::size_t kSamples = 6000;

/// Gives samples of what was reserved. Throws `OutOfMemory`.
std::vector<Reservation> play_until(Player& player, const PoolTrace& pool, std::size_t moment,
                                    const Progress& progress) {
  std::vector<Reservation> reserved;
  const std::size_t stride = moment / kSamples + 1;
  for (std::size_t first = 0; first < moment; first += stride) {
    progress(first);
    const std::size_t end = std::min(first + stride, moment);
    for (std::size_t event = first; event < end; ++event) player.play(pool.events[event]);
    // Nothing trims this pool, so it still holds its peak.
    reserved.push_back({static_cast<std::uint32_t>(first), player.stats().peak_reserved_bytes});
  }
  return reserved;
}

}  // namespace

std::optional<Comparison> compare(const PoolTrace& pool, const Progress& progress) {
  try {
    Player player(pool, Device::cpu(), std::nullopt);
    Comparison seen{play_until(player, pool, pool.events.size(), progress), {}};
    seen.addresses.reserve(pool.blocks.size());
    for (void* each : player.pointers()) {
      seen.addresses.push_back(std::bit_cast<std::uint64_t>(each));
    }
    return seen;
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

bool serves_failure(const PoolTrace& pool, std::size_t limit, const Progress& progress) {
  const Failure& failure = pool.failures.at(pool.failures.size() - 1);
  try {
    Player player(pool, Device::cpu(), limit);
    play_until(player, pool, failure.event, progress);
    player.retry(failure);
    return true;
  } catch (const OutOfMemory&) {
    return false;
  }
}

}  // namespace memlane::trace
