#include "replay/report/json_report.hpp"

#include "replay/measure/limits.hpp"
#include "writers/machine.hpp"

namespace memlane::bench {
namespace {

/// Goes up when a field is removed or changes its meaning.
constexpr int kFormatVersion = 2;

template <class Read>
Json main_figures(const Read& read) {
  return {{"cold_ns_per_call", or_null(read(Figure::cold_ns))},
          {"warm_ns_per_call", or_null(read(Figure::warm_ns))},
          {"reserved_over_live", or_null(read(Figure::reserved_over_live))},
          {"least_limit_over_live", or_null(read(Figure::least_limit))}};
}

Json to_json(const Timing& timing) {
  return {{"setup_ms", timing.setup_ms},
          {"peak_live_bytes", timing.peak_live},
          {"peak_reserved_bytes", timing.peak_reserved},
          {"cold_page_moves", or_null(timing.cold_moves)},
          {"page_moves_per_warm_pass", or_null(timing.moves_per_warm_pass)},
          {"reserved_check", Json::object({{"reported_bytes", timing.check.reported},
                                           {"observed_bytes", timing.check.observed},
                                           {"agrees", timing.check.agrees()}})}};
}

Json to_json(const TightRun& run) {
  return {{"limit_bytes", run.limit},
          {"completes", run.failure.empty()},
          {"failure", or_null(run.failure.str())}};
}

Json to_json(const Verification& run) {
  return {{"tags_checked", run.tags_checked},
          {"frees_sampled", run.frees_sampled},
          {"frees_on_busy_stream", run.frees_on_busy_stream},
          {"peak_reserved_bytes", run.peak_reserved},
          {"page_moves", run.page_moves}};
}

Json to_json(const Scaling& scaling) {
  return {{"1", scaling.one_thread}, {std::to_string(kManyThreads), scaling.many_threads}};
}

template <class Value>
Json to_json(const std::optional<Value>& value) {
  return value ? to_json(*value) : Json();
}

Json replay_json(const Results& results, const AllocatorResults& allocator, std::size_t trace) {
  const Findings& findings = allocator.traces[trace];
  Json replay = {{"trace", results.traces[trace].name}};
  replay.update(main_figures([&](Figure which) { return allocator.figure(which, trace); }));
  replay["details"] = to_json(findings.timing);
  replay["under_limit"] = to_json(findings.tight);
  replay["verified"] = to_json(findings.verified);
  replay["verified_under_limit"] = to_json(findings.verified_tight);
  replay["error"] = or_null(findings.error.str());
  return replay;
}

Json live_blocks_json(std::size_t blocks, const Findings& findings) {
  const std::optional<LiveBlockCost>& cost = findings.live_blocks;
  return {{"blocks", blocks},
          {"ns_per_call", cost ? Json(cost->timed.ns_per_call) : Json()},
          {"complete", cost && cost->complete()},
          {"instructions_per_call", cost ? or_null(cost->instructions_per_call) : Json()},
          {"instructions_from", or_null(findings.instructions_from.str())}};
}

Json random_json(const RandomCase& shape, const AllocatorResults& allocator, std::size_t place) {
  const std::optional<RandomCost>& cost = allocator.random.random_sizes[place];
  return {{"allocations", shape.allocations},
          {"largest_bytes", shape.largest_bytes},
          {"most_live_bytes", shape.most_live_bytes},
          {"ns_per_call", cost ? Json(cost->timed.ns_per_call) : Json()},
          {"complete", cost && cost->complete()},
          {"first_ns_per_call", cost ? Json(cost->first.ns_per_call) : Json()},
          {"reserved_over_live", or_null(allocator.random_reserved_over_live(place))},
          {"page_moves", cost ? or_null(cost->usage.page_moves) : Json()}};
}

Json allocator_json(const Results& results, const AllocatorResults& allocator) {
  std::vector<Json> replays;
  std::vector<Json> live_blocks;
  std::vector<Json> random_sizes;
  if (allocator.missing.empty()) {
    for (std::size_t at = 0; at < results.traces.size(); ++at) {
      replays.push_back(replay_json(results, allocator, at));
    }
    for (std::size_t at = 0; at < results.live_block_counts.size(); ++at) {
      live_blocks.push_back(
          live_blocks_json(results.live_block_counts[at], allocator.live_blocks[at]));
    }
    for (std::size_t at = 0; at < results.random_cases.size(); ++at) {
      random_sizes.push_back(random_json(results.random_cases[at], allocator, at));
    }
  }
  const auto mean = [&](Figure which) { return allocator.geometric_mean(which); };
  return {{"name", std::string(allocator.kind->name)},
          {"description", std::string(allocator.kind->description)},
          {"version", or_null(allocator.version)},
          {"missing", or_null(allocator.missing)},
          {"replays", replays},
          {"geometric_means", main_figures(mean)},
          {"million_calls_per_second", to_json(allocator.threads.scaling)},
          {"live_blocks", live_blocks},
          {"random_sizes", random_sizes}};
}

Json trace_json(const TraceSummary& trace) {
  return {{"name", trace.name},       {"file", trace.file.string()},
          {"events", trace.events},   {"calls_per_pass", trace.calls},
          {"streams", trace.streams}, {"recorded_peak_live_bytes", trace.recorded_peak_live}};
}

Json settings_json(const Settings& settings) {
  return {{"warm_passes", settings.warm_passes}, {"seed", settings.seed},
          {"search", settings.search},           {"search_resolution", 1.0 / kSearchStepsPerPeak},
          {"threads", settings.threads},         {"verify", settings.verify}};
}

}  // namespace

Json json_report(const Results& results) {
  Json traces = Json::array();
  for (const TraceSummary& trace : results.traces) traces.push_back(trace_json(trace));
  Json allocators = Json::array();
  for (const AllocatorResults& allocator : results.allocators) {
    allocators.push_back(allocator_json(results, allocator));
  }
  return {{"format", "memlane_replay"},
          {"version", kFormatVersion},
          {"machine", object_of(describe_machine(results.device))},
          {"settings", settings_json(results.settings)},
          {"traces", traces},
          {"allocators", allocators},
          {"failures", results.failures()}};
}

}  // namespace memlane::bench
