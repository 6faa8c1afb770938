#include "replay/report/text_report.hpp"

#include <iomanip>
#include <ostream>

#include "replay/report/json_report.hpp"
#include "writers/figures.hpp"
#include "writers/machine.hpp"

namespace memlane::bench {
namespace {

std::string mebibytes(double bytes) { return fixed(bytes / (1 << 20), 0); }

void write_row(std::string_view name, const std::vector<std::string>& cells, std::ostream& out) {
  out << "  " << std::left << std::setw(16) << name << std::right;
  for (const std::string& cell : cells) out << ' ' << std::setw(13) << cell;
  out << '\n';
}

template <class Read>
std::vector<std::string> main_cells(const Read& read) {
  return {fixed(read(Figure::cold_ns), 0), fixed(read(Figure::warm_ns), 0),
          fixed(read(Figure::reserved_over_live), 3), fixed(read(Figure::least_limit), 2)};
}

void write_trace(const Results& results, std::size_t at, std::ostream& out) {
  const TraceSummary& trace = results.traces[at];
  out << '\n'
      << trace.name << ": " << trace.events << " events on " << trace.streams
      << (trace.streams == 1 ? " stream, " : " streams, ")
      << mebibytes(static_cast<double>(trace.recorded_peak_live)) << " MiB live at the peak\n";
  write_row("", {"cold ns", "warm ns", "reserved/live", "least limit", "moves"}, out);
  for (const AllocatorResults& allocator : results.allocators) {
    if (!allocator.missing.empty()) continue;
    auto cells = main_cells([&](Figure which) { return allocator.figure(which, at); });
    const std::optional<Timing>& timing = allocator.traces[at].timing;
    cells.push_back(timing && timing->cold_moves ? std::to_string(*timing->cold_moves) + " / " +
                                                       fixed(timing->moves_per_warm_pass, 1)
                                                 : "-");
    if (timing && !timing->check.agrees()) cells.emplace_back("MISMATCH");
    write_row(allocator.kind->name, cells, out);
  }
}

void write_replays(const Results& results, std::ostream& out) {
  for (std::size_t at = 0; at < results.traces.size(); ++at) write_trace(results, at, out);
  if (results.traces.size() > 1) {
    out << "\nGeometric means\n";
    for (const AllocatorResults& allocator : results.allocators) {
      if (!allocator.missing.empty()) continue;
      const auto mean = [&](Figure which) { return allocator.geometric_mean(which); };
      write_row(allocator.kind->name, main_cells(mean), out);
    }
  }
  out << "\n  Times are per call. Page moves: in the cold pass / per warm pass.\n";
}

/// A line with the members of an object of the JSON, without those that are null.
void write_record(const std::string& label, const Json& record, std::ostream& out) {
  if (record.is_null()) return;
  out << "  " << label << ':';
  for (const auto& member : record.items()) {
    const Json& value = member.value();
    if (value.is_null()) continue;
    out << ' ' << member.key() << '='
        << (value.is_number_float() ? fixed(value.get<double>(), 2) : to_text(value));
  }
  out << '\n';
}

void write_other_figures(const Json& allocator, std::ostream& out) {
  const auto name = allocator["name"].get<std::string>();
  for (const Json& replay : allocator["replays"]) {
    for (const char* run : {"under_limit", "verified", "verified_under_limit"}) {
      write_record(name + ", " + replay["trace"].get<std::string>() + ", " + run, replay[run], out);
    }
  }
  write_record(name + ", million calls a second by threads", allocator["million_calls_per_second"],
               out);
  for (const char* cases : {"live_blocks", "random_sizes"}) {
    for (const Json& each : allocator[cases]) write_record(name, each, out);
  }
}

}  // namespace

void write_text_report(const Results& results, std::ostream& out) {
  out << "\nMachine\n";
  write_machine(describe_machine(results.device), out);
  out << "\nAllocators\n";
  for (const AllocatorResults& allocator : results.allocators) {
    out << "  " << allocator.kind->name << ": "
        << (allocator.missing.empty() ? allocator.version : "MISSING, " + allocator.missing)
        << '\n';
  }
  if (!results.traces.empty()) write_replays(results, out);
  out << '\n';
  const Json report = json_report(results);
  for (const Json& allocator : report["allocators"]) write_other_figures(allocator, out);
  for (const std::string& failure : results.failures()) out << "\nFAILED " << failure << '\n';
}

}  // namespace memlane::bench
