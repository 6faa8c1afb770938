#include "replay/program/benchmark.hpp"

#include <chrono>
#include <iostream>
#include <ostream>
#include <stdexcept>

#include "replay/program/child.hpp"
#include "writers/figures.hpp"

namespace memlane::bench {
namespace {

using Clock = std::chrono::steady_clock;

std::vector<const AllocatorKind*> choose_allocators(const Options& options, const Device& device) {
  for (const AllocatorKind* kind : options.allocators) {
    if (kind->runs_on(device.type())) continue;
    throw std::invalid_argument("'" + std::string(kind->name) + "' does not run on " +
                                to_string(device));
  }
  if (!options.allocators.empty()) return options.allocators;
  std::vector<const AllocatorKind*> kinds;
  for (const AllocatorKind& kind : allocator_kinds()) {
    if (kind.runs_on(device.type())) kinds.push_back(&kind);
  }
  return kinds;
}

/// For a machine whose processor's counter is out of reach.
void count_with_callgrind(const Job& job, const Device& device, Findings& findings) {
  std::optional<LiveBlockCost>& cost = findings.live_blocks;
  if (!cost || cost->instructions_per_call) return;
  const auto give_up = [&](const std::string& reason) {
    findings.instructions_from.assign(findings.instructions_from.str() + ", and " + reason);
  };
  if (device.type() != DeviceType::cpu) return give_up("callgrind is used on the CPU only");
  if (!cost->complete()) return give_up("the calls are too slow to repeat under callgrind");
  try {
    cost->instructions_per_call = instructions_per_call_under_callgrind(job);
    findings.instructions_from.assign("callgrind");
  } catch (const std::runtime_error& error) {
    give_up(error.what());
  }
}

void run_allocator(const Results& results, AllocatorResults& allocator) {
  Job job{.settings = results.settings};
  job.allocator.assign(allocator.kind->name);
  job.device.assign(to_string(results.device));
  const auto run = [&](JobKind kind, const std::filesystem::path& trace, Findings& findings) {
    if (!allocator.missing.empty() || !findings.error.empty()) return;
    job.kind = kind;
    run_in_child(job, trace, findings);
    allocator.missing = findings.missing.str();
    if (!findings.version.empty()) allocator.version = findings.version.str();
  };

  for (std::size_t at = 0; at < results.traces.size(); ++at) {
    const std::filesystem::path& trace = results.traces[at].file;
    Findings& findings = allocator.traces[at];
    run(JobKind::measure, trace, findings);
    if (allocator.kind->peak == PeakSource::sampled) run(JobKind::sample, trace, findings);
    if (results.verifies(allocator)) run(JobKind::verify, trace, findings);
  }
  if (results.settings.threads) run(JobKind::scale, {}, allocator.threads);
  if (results.settings.random_sizes) run(JobKind::random_sizes, {}, allocator.random);
  for (std::size_t at = 0; at < results.live_block_counts.size(); ++at) {
    job.blocks = results.live_block_counts[at];
    run(JobKind::live_blocks, {}, allocator.live_blocks[at]);
    count_with_callgrind(job, results.device, allocator.live_blocks[at]);
  }
}

}  // namespace

Results plan_benchmark(const Options& options) {
  Results results{.device = options.device ? Device::parse(*options.device) : Device::best(),
                  .settings = options.settings};
  for (const std::string& file : options.traces) {
    const Trace trace = read_trace(file);
    for (const std::string& note : trace.notes) std::cerr << file << ": " << note << '\n';
    results.traces.push_back({.name = trace.name,
                              .file = file,
                              .events = trace.events,
                              .calls = trace.steps.size(),
                              .streams = trace.streams,
                              .recorded_peak_live = Passes(trace, 0, 0).peak_live()});
  }
  const Settings& settings = options.settings;
  for (const std::size_t count : kLiveBlockCounts) {
    if (settings.live_blocks && count <= settings.most_blocks) {
      results.live_block_counts.push_back(count);
    }
  }
  if (settings.random_sizes) {
    results.random_cases = random_cases(results.device.mem_info().total, settings.most_blocks);
  }
  for (const AllocatorKind* kind : choose_allocators(options, results.device)) {
    results.allocators.push_back(
        {.kind = kind,
         .required = !options.allocators.empty(),
         .traces = std::vector<Findings>(results.traces.size()),
         .live_blocks = std::vector<Findings>(results.live_block_counts.size())});
  }
  return results;
}

void run_benchmark(Results& results, std::ostream& log) {
  for (AllocatorResults& allocator : results.allocators) {
    log << "Running " << allocator.kind->name << "... " << std::flush;
    const Clock::time_point start = Clock::now();
    run_allocator(results, allocator);
    const std::chrono::duration<double> time = Clock::now() - start;
    log << (allocator.missing.empty() ? fixed(time.count(), 1) + " s" : "missing") << '\n';
  }
}

}  // namespace memlane::bench
