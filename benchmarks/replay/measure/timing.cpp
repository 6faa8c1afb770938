#include "replay/measure/timing.hpp"

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string>

#include "replay/measure/replayer.hpp"

namespace memlane::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Nanoseconds = std::chrono::duration<double, std::nano>;

/// Room for what is not the allocator's blocks: page tables, bookkeeping and threads' stacks.
constexpr std::int64_t kCheckTolerance = std::int64_t{64} << 20;

/// Memory that was never touched is not resident, but it is mapped writable, and a mere address
/// reservation is not.
std::int64_t writable_mapped_bytes() {
  std::ifstream maps("/proc/self/maps");
  std::uint64_t total = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  char dash = 0;
  for (std::string access; maps >> std::hex >> begin >> dash >> end >> access;) {
    if (access.starts_with("rw")) total += end - begin;
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return static_cast<std::int64_t>(total);
}

std::int64_t bytes_in_use(const Device& device) {
  if (device.type() == DeviceType::cpu) return writable_mapped_bytes();
  const MemInfo info = device.mem_info();
  return static_cast<std::int64_t>(info.total - info.free);
}

template <class Work>
Nanoseconds time_of(const Work& work) {
  const Clock::time_point start = Clock::now();
  work();
  return Clock::now() - start;
}

}  // namespace

bool ReservedCheck::agrees() const noexcept {
  return std::abs(observed - static_cast<std::int64_t>(reported)) <= kCheckTolerance;
}

Timing time_replay(const AllocatorLibrary& library, const AllocatorSetup& setup, Passes& passes) {
  Timing timing{.peak_live = passes.peak_live()};
  Replayer replayer(passes.trace());
  const std::int64_t in_use_before = bytes_in_use(setup.device);
  std::unique_ptr<Allocator> allocator;
  timing.setup_ms = time_of([&] { allocator = library.create(setup); }).count() / 1e6;

  const double warm_passes = passes.count() - 1;
  for (unsigned number = 0; number < passes.count(); ++number) {
    const Pass pass = passes.prepare(number);
    Nanoseconds time = time_of([&] { replayer.run(*allocator, pass, 0, pass.steps_to_peak); });
    if (number + 1 == passes.count()) {
      timing.check = {allocator->usage().reserved, bytes_in_use(setup.device) - in_use_before};
    }
    time += time_of([&] { replayer.run(*allocator, pass, pass.steps_to_peak, pass.steps.size()); });
    synchronize(setup.streams);

    const double per_call = time.count() / static_cast<double>(pass.steps.size());
    if (number == 0) {
      timing.cold_ns = per_call;
      timing.cold_moves = allocator->usage().page_moves;
    } else {
      timing.warm_ns += per_call / warm_passes;
    }
  }

  const Usage usage = allocator->usage();
  timing.peak_reserved = usage.peak_reserved;
  if (usage.page_moves && timing.cold_moves) {
    const auto warm_moves = static_cast<double>(*usage.page_moves - *timing.cold_moves);
    timing.moves_per_warm_pass = warm_moves / warm_passes;
  }
  return timing;
}

std::size_t sample_peak_reserved(const AllocatorLibrary& library, const AllocatorSetup& setup,
                                 Passes& passes) {
  Replayer replayer(passes.trace());
  const std::unique_ptr<Allocator> allocator = library.create(setup);
  for (unsigned number = 0; number < passes.count(); ++number) {
    const Pass pass = passes.prepare(number);
    for (std::size_t at = 0; at < pass.steps.size(); ++at) {
      replayer.run(*allocator, pass, at, at + 1);
      if (pass.steps[at].allocates) allocator->usage();
    }
  }
  return allocator->usage().peak_reserved;
}

}  // namespace memlane::bench
