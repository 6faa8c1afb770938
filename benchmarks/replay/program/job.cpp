#include "replay/program/job.hpp"

#include <vector>

#include "replay/allocators/module.hpp"
#include "replay/measure/instructions.hpp"
#include "replay/measure/limits.hpp"
#include "replay/measure/replayer.hpp"

namespace memlane::bench {
namespace {

/// One allocator on one trace.
struct Subject {
  const AllocatorKind& kind;
  const AllocatorLibrary& library;
  AllocatorSetup setup;
  Passes passes;
};

void measure(Subject& subject, const Settings& settings, Findings& findings) {
  auto& [kind, library, setup, passes] = subject;
  findings.timing = time_replay(library, setup, passes);
  if (kind.name == kMemlane) {
    TightRun tight{.limit = tight_limit(passes.peak_live())};
    tight.failure.assign(
        failure_under_limit(library, setup, passes, passes.count(), tight.limit).value_or(""));
    findings.tight = tight;
  }
  if (settings.search && kind.takes_limit) {
    findings.least_limit = find_least_limit(library, setup, passes);
  }
}

/// Verifying touches the memory, and with the host far ahead a pool may hold much more than is
/// live. A limit keeps the operating system from killing this process, or another.
std::size_t affordable_host_limit(const Passes& passes, std::size_t needed) {
  const std::size_t free = Device::cpu().mem_info().free;
  if (needed > free) {
    throw ReplayFailure(passes.trace().name + ": verifying needs " + std::to_string(needed >> 20) +
                        " MiB of memory, and " + std::to_string(free >> 20) + " MiB are free");
  }
  return needed + (free - needed) / 2;
}

void verify(Subject& subject, Findings& findings) {
  auto& [kind, library, setup, passes] = subject;
  const std::size_t tight = tight_limit(passes.peak_live());
  if (setup.device.type() == DeviceType::cpu) setup.limit = affordable_host_limit(passes, tight);
  findings.verified = verify_replay(library, setup, kind.order, passes, findings.progress);
  if (kind.name != kMemlane) return;

  setup.limit = tight;
  const std::string context = ", under a limit of " + std::to_string(tight) + " bytes";
  try {
    const Verification run = verify_replay(library, setup, kind.order, passes, findings.progress);
    if (run.peak_reserved > tight) {
      throw ReplayFailure(passes.trace().name + ": reserved " + std::to_string(run.peak_reserved));
    }
    findings.verified_tight = run;
  } catch (const ReplayFailure& error) {
    throw ReplayFailure(error.what() + context);
  }
}

/// The allocator and its stream stay until the process ends, as the blocks do.
void hold_live_blocks(const Job& job, const AllocatorLibrary& library, const Device& device,
                      Findings& findings) {
  const auto* streams = new std::vector<Stream>(make_streams(device, 1));
  Allocator* allocator = library.create({device, *streams}).release();
  const bool hurried = job.kind == JobKind::live_blocks;
  constexpr Seconds kNever = Seconds::max();
  findings.live_blocks =
      measure_live_blocks(*allocator, job.blocks, job.settings.seed,
                          hurried ? LiveBlockLimits() : LiveBlockLimits{kNever, kNever, kNever});
  if (!findings.live_blocks) return;
  findings.instructions_from.assign(findings.live_blocks->instructions_per_call
                                        ? "the processor's counter"
                                        : EventCounter().obstacle());
}

void run_random_cases(const Settings& settings, const AllocatorLibrary& library,
                      const Device& device, Findings& findings) {
  const std::vector<Stream> streams = make_streams(device, 1);
  const std::vector<RandomCase> cases = random_cases(device.mem_info().total, settings.most_blocks);
  for (std::size_t at = 0; at < cases.size(); ++at) {
    const std::unique_ptr<Allocator> allocator = library.create({device, streams});
    findings.random_sizes[at] = measure_random_sizes(*allocator, cases[at], settings.seed);
    synchronize(streams);
  }
}

void run(const Job& job, const std::filesystem::path& file, Findings& findings) {
  const Device device = Device::parse(job.device.str());
  const AllocatorKind& kind = find_allocator(job.allocator.str());
  AllocatorLibrary library;
  try {
    library = kind.open(device);
  } catch (const MissingModule& error) {
    return findings.missing.assign(error.what());
  }
  findings.version.assign(library.version);
  if (job.kind == JobKind::scale) {
    findings.scaling = measure_scaling(library, device);
    return;
  }
  if (job.kind == JobKind::live_blocks || job.kind == JobKind::live_blocks_unhurried) {
    return hold_live_blocks(job, library, device, findings);
  }
  if (job.kind == JobKind::random_sizes) {
    return run_random_cases(job.settings, library, device, findings);
  }

  const Trace trace = read_trace(file);
  std::vector<Stream> streams = make_streams(device, trace.streams);
  if (kind.has_default_stream && !streams.empty()) streams.front() = device.default_stream();
  Subject subject{
      kind, library, {device, streams}, Passes(trace, job.settings.warm_passes, job.settings.seed)};
  if (job.kind == JobKind::measure) {
    measure(subject, job.settings, findings);
  } else if (job.kind == JobKind::verify) {
    verify(subject, findings);
  } else if (findings.timing) {
    findings.timing->peak_reserved = sample_peak_reserved(library, subject.setup, subject.passes);
  }
}

}  // namespace

void run_job(const Job& job, const std::filesystem::path& trace, Findings& findings) noexcept {
  try {
    run(job, trace, findings);
  } catch (const std::exception& error) {
    findings.error.assign(error.what());
  }
}

}  // namespace memlane::bench
