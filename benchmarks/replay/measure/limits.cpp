#include "replay/measure/limits.hpp"

#include <algorithm>
#include <cmath>
#include <new>

#include "replay/measure/replayer.hpp"
#include "trace/search.hpp"

namespace memlane::bench {
namespace {

/// A good allocator needs no more steps over the peak than this, so its search is short.
constexpr std::size_t kFirstMargin = 4;

}  // namespace

std::optional<std::string> failure_under_limit(const AllocatorLibrary& library,
                                               AllocatorSetup setup, Passes& passes, unsigned count,
                                               std::size_t limit) {
  setup.limit = limit;
  Replayer replayer(passes.trace());
  try {
    const std::unique_ptr<Allocator> allocator = library.create(setup);
    for (unsigned number = 0; number < count; ++number) {
      const Pass pass = passes.prepare(number);
      replayer.run(*allocator, pass, 0, pass.steps.size());
      synchronize(setup.streams);
    }
    const std::size_t peak = allocator->usage().peak_reserved;
    if (peak <= limit) return std::nullopt;
    return passes.trace().name + ": reserved " + std::to_string(peak) + " bytes under a limit of " +
           std::to_string(limit);
  } catch (const ReplayOutOfMemory& error) {
    return error.what();
  } catch (const std::bad_alloc& error) {  // A pool that takes its whole limit as it is made.
    return error.what();
  }
}

std::optional<double> find_least_limit(const AllocatorLibrary& library, const AllocatorSetup& setup,
                                       Passes& passes) {
  const auto peak = static_cast<double>(passes.prepare(0).peak_live);
  if (peak == 0) return std::nullopt;
  const auto limit_at = [&](std::size_t steps) {
    return static_cast<std::size_t>(
        std::ceil(peak * static_cast<double>(steps) / kSearchStepsPerPeak));
  };
  const auto completes = [&](std::size_t steps) {
    return !failure_under_limit(library, setup, passes, 1, limit_at(steps));
  };

  const auto total = static_cast<double>(setup.device.mem_info().total);
  const auto most = std::max(static_cast<std::size_t>(total / peak * kSearchStepsPerPeak),
                             kSearchStepsPerPeak + kFirstMargin);
  const auto enough = trace::find_least(kSearchStepsPerPeak, kFirstMargin, most, completes);
  if (!enough) return std::nullopt;
  return static_cast<double>(*enough) / kSearchStepsPerPeak;
}

}  // namespace memlane::bench
