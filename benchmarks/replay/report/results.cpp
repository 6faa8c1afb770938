#include "replay/report/results.hpp"

#include <cmath>

namespace memlane::bench {

std::optional<double> AllocatorResults::figure(Figure which, std::size_t trace) const {
  const Findings& findings = traces[trace];
  if (which == Figure::least_limit) return findings.least_limit;
  if (!findings.timing) return std::nullopt;
  const Timing& timing = *findings.timing;
  if (which == Figure::cold_ns) return timing.cold_ns;
  if (which == Figure::warm_ns) return timing.warm_ns;
  if (kind->peak == PeakSource::chosen || timing.peak_live == 0) return std::nullopt;
  // A malloc that replaces glibc's, as a sanitizer's does, leaves glibc's counters still.
  if (kind->peak == PeakSource::sampled && timing.peak_reserved == 0) return std::nullopt;
  return static_cast<double>(timing.peak_reserved) / static_cast<double>(timing.peak_live);
}

std::optional<double> AllocatorResults::geometric_mean(Figure which) const {
  if (traces.empty()) return std::nullopt;
  double logarithms = 0;
  for (std::size_t trace = 0; trace < traces.size(); ++trace) {
    const std::optional<double> value = figure(which, trace);
    if (!value) return std::nullopt;
    logarithms += std::log(*value);
  }
  return std::exp(logarithms / static_cast<double>(traces.size()));
}

std::optional<double> AllocatorResults::random_reserved_over_live(std::size_t place) const {
  const std::optional<RandomCost>& cost = random.random_sizes[place];
  if (!cost || !cost->first.complete || kind->peak != PeakSource::counted) return std::nullopt;
  return static_cast<double>(cost->usage.peak_reserved) / static_cast<double>(cost->peak_live);
}

std::vector<std::string> Results::failures() const {
  std::vector<std::string> found;
  for (const AllocatorResults& allocator : allocators) {
    const auto add = [&](const std::string& failure) {
      if (!failure.empty()) found.push_back(std::string(allocator.kind->name) + ": " + failure);
    };
    if (allocator.required) add(allocator.missing);
    for (const Findings& findings : allocator.traces) add(findings.error.str());
    for (const Findings& findings : allocator.live_blocks) add(findings.error.str());
    add(allocator.threads.error.str());
    add(allocator.random.error.str());
  }
  return found;
}

}  // namespace memlane::bench
