#include "replay/report/text_report.hpp"

#include <ostream>

#include "replay/measure/limits.hpp"
#include "replay/report/targets.hpp"
#include "writers/machine.hpp"
#include "writers/table.hpp"

namespace memlane::bench {
namespace {

template <class Number>
std::string mebibytes(Number bytes) {
  return fixed(static_cast<double>(bytes) / (1 << 20), 0);
}

/// Every replay table starts with these columns, so that the means line up with the traces.
template <class Read>
TableRow main_figures(const AllocatorResults& allocator, const Read& read) {
  const bool chosen = allocator.kind->peak == PeakSource::chosen;
  return {std::string(allocator.kind->name), fixed(read(Figure::cold_ns), 0),
          fixed(read(Figure::warm_ns), 0),
          chosen ? "chosen" : fixed(read(Figure::reserved_over_live), 3),
          fixed(read(Figure::least_limit), 2)};
}

TableRow trace_row(const AllocatorResults& allocator, std::size_t trace) {
  const std::optional<Timing>& timing = allocator.traces[trace].timing;
  if (!timing) return {std::string(allocator.kind->name), "failed"};
  TableRow row =
      main_figures(allocator, [&](Figure which) { return allocator.figure(which, trace); });
  row.push_back(timing->cold_moves ? std::to_string(*timing->cold_moves) + " / " +
                                         fixed(timing->moves_per_warm_pass, 1)
                                   : "-");
  row.push_back(mebibytes(timing->check.reported) + " / " + mebibytes(timing->check.observed));
  if (!timing->check.agrees()) row.emplace_back("MISMATCH");
  return row;
}

void write_setting(const Results& results, std::ostream& out) {
  std::vector<TableRow> rows;
  for (const auto& [name, value] : describe_machine(results.device)) rows.push_back({name, value});
  rows.push_back({"passes", "1 cold and " + std::to_string(results.settings.warm_passes) +
                                " warm, seed " + std::to_string(results.settings.seed)});
  out << "\nSetting\n";
  write_table(rows, 2, out);

  rows.clear();
  for (const AllocatorResults& allocator : results.allocators) {
    rows.push_back({std::string(allocator.kind->name),
                    allocator.missing.empty()
                        ? allocator.version + ": " + std::string(allocator.kind->description)
                        : "MISSING, " + allocator.missing});
  }
  out << "\nAllocators\n";
  write_table(rows, 2, out);
}

void write_replays(const Results& results, std::ostream& out) {
  const TableRow header = {"", "cold ns", "warm ns", "reserved/live", "least limit"};
  for (std::size_t at = 0; at < results.traces.size(); ++at) {
    const TraceSummary& trace = results.traces[at];
    out << '\n'
        << trace.name << ": " << trace.events << " events on " << trace.streams
        << (trace.streams == 1 ? " stream, " : " streams, ") << mebibytes(trace.recorded_peak_live)
        << " MiB live at the peak\n";
    std::vector<TableRow> rows = {header};
    rows[0].insert(rows[0].end(), {"moves", "MiB held"});
    for (const AllocatorResults& allocator : results.allocators) {
      if (allocator.missing.empty()) rows.push_back(trace_row(allocator, at));
    }
    write_table(rows, 1, out);
  }
  if (results.traces.size() > 1) {
    std::vector<TableRow> rows = {header};
    for (const AllocatorResults& allocator : results.allocators) {
      if (!allocator.missing.empty()) continue;
      rows.push_back(
          main_figures(allocator, [&](Figure which) { return allocator.geometric_mean(which); }));
    }
    out << "\nGeometric means\n";
    write_table(rows, 1, out);
  }
  out << "\n  Times are per call. Moves: in the cold pass / per warm pass.\n"
      << "  Least limit: for the recorded pass, over its peak live bytes, in steps of "
      << fixed(1.0 / kSearchStepsPerPeak, 2) << ".\n"
      << "  Held, at the last pass's peak: by the allocator's count / by "
      << (results.device.type() == DeviceType::cpu ? "the process's writable mappings"
                                                   : "the driver's free memory")
      << ".\n";
}

void write_threads(const Results& results, std::ostream& out) {
  std::vector<TableRow> rows = {{"", "1 thread", std::to_string(kManyThreads) + " threads"}};
  for (const AllocatorResults& allocator : results.allocators) {
    if (const std::optional<Scaling>& scaling = allocator.threads.scaling) {
      rows.push_back({std::string(allocator.kind->name), fixed(scaling->one_thread, 2),
                      fixed(scaling->many_threads, 2)});
    }
  }
  out << "\nMillion calls a second, each thread on its own stream\n";
  write_table(rows, 1, out);
}

TableRow verification_row(TableRow row, const std::optional<Verification>& run) {
  row.emplace_back(run ? "passed" : "NOT PASSED");
  if (!run) return row;
  const auto busy = static_cast<double>(run->frees_on_busy_stream);
  const auto sampled = static_cast<double>(run->frees_sampled);
  row.insert(row.end(), {std::to_string(run->tags_checked),
                         sampled > 0 ? fixed(100 * busy / sampled, 0) + "%" : "-",
                         mebibytes(run->peak_reserved), std::to_string(run->page_moves)});
  return row;
}

void write_verification(const Results& results, std::ostream& out) {
  std::vector<TableRow> rows = {{"", "", "", "tags", "busy at free", "peak MiB", "moves"}};
  std::string skipped;
  for (const AllocatorResults& allocator : results.allocators) {
    if (!allocator.missing.empty()) continue;
    const std::string name(allocator.kind->name);
    if (!results.verifies(allocator)) {
      skipped += "  " + name + " knows nothing of streams, so it is not verified.\n";
      continue;
    }
    for (std::size_t at = 0; at < results.traces.size(); ++at) {
      const std::string& trace = results.traces[at].name;
      rows.push_back(verification_row({name, trace}, allocator.traces[at].verified));
      if (name != kMemlane) continue;
      rows.push_back(
          verification_row({name + ", limited", trace}, allocator.traces[at].verified_tight));
    }
  }
  out << "\nVerified on busy streams\n";
  write_table(rows, 3, out);
  out << skipped;
}

void write_problems(const Results& results, std::ostream& out) {
  for (const AllocatorResults& allocator : results.allocators) {
    for (const Findings& findings : allocator.traces) {
      if (!findings.tight || findings.tight->failure.empty()) continue;
      out << "\nUnder the limit: " << findings.tight->failure.str() << '\n';
    }
  }
  for (const std::string& failure : results.failures()) out << "\nFAILED " << failure << '\n';
}

void write_targets(const Results& results, std::ostream& out) {
  const std::vector<Target> targets = judge_targets(results);
  if (!targets.empty()) out << "\nTargets\n";
  for (const Target& target : targets) {
    out << "  " << target.figure << ": " << target.measured << " [" << describe(target.verdict)
        << "]\n      " << target.goal << '\n';
  }
}

}  // namespace

void write_text_report(const Results& results, std::ostream& out) {
  write_setting(results, out);
  write_replays(results, out);
  if (results.settings.threads) write_threads(results, out);
  if (results.settings.verify) write_verification(results, out);
  write_problems(results, out);
  write_targets(results, out);
}

}  // namespace memlane::bench
