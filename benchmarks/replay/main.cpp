// memlane_replay: replays allocation traces on memlane and on its peers.
#include <cerrno>
#include <exception>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <system_error>

#include "replay/program/benchmark.hpp"
#include "replay/program/child.hpp"
#include "replay/report/json_report.hpp"
#include "replay/report/text_report.hpp"
#include "writers/machine.hpp"

namespace memlane::bench {
namespace {

enum ExitStatus { kSuccess, kReplayFailed, kBadInput };

void check_written(const std::ostream& out, const std::filesystem::path& file) {
  if (!out) throw std::system_error(errno, std::generic_category(), "--json " + file.string());
}

/// Finds a bad path before the run, and leaves an earlier result in place until there is a new one.
void check_writable(const std::filesystem::path& file, const Results& results) {
  // What "--json --verify" and "--json traces/*" give when the file's name is left out.
  if (file.string().starts_with("--")) throw std::invalid_argument("--json needs a file's name");
  if (file.extension() == ".gz" || file.extension() == ".csv") {
    throw std::invalid_argument("--json " + file.string() + " is named like a trace");
  }
  for (const TraceSummary& trace : results.traces) {
    if (std::error_code absent; std::filesystem::equivalent(file, trace.file, absent)) {
      throw std::invalid_argument("--json " + file.string() + " would overwrite a trace");
    }
  }
  check_written(std::ofstream(file, std::ios::app), file);
}

ExitStatus run(int count, const char* const* arguments) {
  if (count == 3 && std::string_view(arguments[1]) == kChildFlag) {
    serve_parent(arguments[2]);
    return kSuccess;
  }
  const std::optional<Options> parsed = parse_options(count, arguments);
  if (!parsed) return kSuccess;
  const Options& options = *parsed;
  Results results = plan_benchmark(options);
  if (options.describe) {
    std::cout << to_text(object_of(describe_machine(results.device))) << '\n';
    return kSuccess;
  }
  if (options.json) check_writable(*options.json, results);

  run_benchmark(results, std::cerr);
  write_text_report(results, std::cout);
  if (options.json) {
    std::ofstream out(*options.json);
    out << to_text(json_report(results)) << '\n';
    check_written(out.flush(), *options.json);
  }
  return results.failures().empty() ? kSuccess : kReplayFailed;
}

}  // namespace
}  // namespace memlane::bench

int main(int count, char** arguments) {
  try {
    return memlane::bench::run(count, arguments);
  } catch (const std::exception& error) {
    std::cerr << "memlane_replay: " << error.what() << '\n';
    return memlane::bench::kBadInput;
  }
}
