#include "replay/report/text_report.hpp"

#include <functional>
#include <ostream>
#include <set>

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
  if (!results.traces.empty()) {
    rows.push_back(
        {"passes", "1 cold and " + std::to_string(results.settings.warm_passes) + " warm"});
  }
  rows.push_back({"seed", std::to_string(results.settings.seed)});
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

using CellText = std::function<std::string(const AllocatorResults&, std::size_t row)>;

/// A row for each label, and a column for each allocator that ran.
void write_grid(const Results& results, const std::vector<std::string>& labels,
                const CellText& cell, std::ostream& out) {
  std::vector<TableRow> rows = {{""}};
  for (const std::string& label : labels) rows.push_back({label});
  for (const AllocatorResults& allocator : results.allocators) {
    if (!allocator.missing.empty()) continue;
    rows[0].emplace_back(allocator.kind->name);
    for (std::size_t at = 0; at < labels.size(); ++at) rows[at + 1].push_back(cell(allocator, at));
  }
  write_table(rows, 1, out);
}

template <class Cost>
std::string time_text(const std::optional<Cost>& cost) {
  return cost ? (cost->complete() ? "" : "*") + fixed(cost->timed.ns_per_call, 0) : "-";
}

void write_live_blocks(const Results& results, std::ostream& out) {
  std::vector<std::string> labels(results.live_block_counts.size());
  for (std::size_t at = 0; at < labels.size(); ++at) {
    labels[at] = std::to_string(results.live_block_counts[at]);
  }
  std::set<std::string> sources;
  const auto cell = [&](const AllocatorResults& allocator, std::size_t at) -> std::string {
    const Findings& findings = allocator.live_blocks[at];
    const std::optional<LiveBlockCost>& cost = findings.live_blocks;
    if (!cost) return findings.error.empty() ? "too slow to fill" : "failed";
    sources.insert((cost->instructions_per_call ? "Instructions are from " : "No instructions: ") +
                   findings.instructions_from.str());
    return time_text(cost) + " / " + fixed(cost->instructions_per_call, 0);
  };
  out << "\nLive blocks: ns / instructions per call (* cut short by a time limit)\n";
  write_grid(results, labels, cell, out);
  for (const std::string& source : sources) out << "  " << source << ".\n";
}

void write_random_sizes(const Results& results, std::ostream& out) {
  std::vector<std::string> labels(results.random_cases.size());
  for (std::size_t at = 0; at < labels.size(); ++at) {
    const RandomCase& shape = results.random_cases[at];
    labels[at] = std::to_string(shape.allocations) + " of up to " + mebibytes(shape.largest_bytes) +
                 " MiB, under " + mebibytes(shape.most_live_bytes);
  }
  const auto cell = [](const AllocatorResults& allocator, std::size_t at) {
    const std::optional<RandomCost>& cost = allocator.random.random_sizes[at];
    std::string text = time_text(cost) + " / " + fixed(allocator.random_reserved_over_live(at), 2);
    if (cost && cost->usage.page_moves) text += " / " + std::to_string(*cost->usage.page_moves);
    return text;
  };
  out << "\nRandom sizes: ns per call / reserved over live / moves (* cut short by a time limit)\n";
  write_grid(results, labels, cell, out);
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
  const std::vector<Target> targets = judge_targets(results, results.device.type());
  if (!targets.empty()) out << "\nTargets\n";
  for (const Target& target : targets) {
    out << "  " << target.figure << ": " << target.measured << " [" << describe(target.verdict)
        << "]\n      " << target.goal << '\n';
  }
}

}  // namespace

void write_text_report(const Results& results, std::ostream& out) {
  write_setting(results, out);
  if (!results.traces.empty()) write_replays(results, out);
  if (results.settings.threads) write_threads(results, out);
  if (results.settings.live_blocks) write_live_blocks(results, out);
  if (results.settings.random_sizes) write_random_sizes(results, out);
  if (results.settings.verify) write_verification(results, out);
  write_problems(results, out);
  write_targets(results, out);
}

}  // namespace memlane::bench
