#include "replay/program/options.hpp"

#include <algorithm>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include <CLI/CLI.hpp>

#include "replay/measure/live_blocks.hpp"

namespace memlane::bench {
namespace {

constexpr unsigned kMostPasses = 10'000;

std::string help_footer() {
  std::ostringstream out;
  out << "Allocators:\n";
  for (const AllocatorKind& kind : allocator_kinds()) {
    out << "  " << std::left << std::setw(18) << kind.name << std::setw(6)
        << (kind.only_on ? to_string(*kind.only_on) : "any") << kind.description << '\n';
  }
  out << "\nExit status: 0 if every replay ran, 1 if one failed, 2 for bad input.";
  return out.str();
}

void add_settings(CLI::App& app, Settings& settings) {
  app.add_option("--passes", settings.warm_passes, "Warm passes after the cold one")
      ->check(CLI::Range(1U, kMostPasses))
      ->capture_default_str();
  app.add_option("--seed", settings.seed, "For all that is drawn at random")->capture_default_str();
  app.add_flag("--verify", settings.verify, "Also replay on busy streams, with tags in the blocks");
  app.add_flag("--no-search{false}", settings.search, "Skip the search for the least limit");
  app.add_flag("--no-threads{false}", settings.threads, "Skip the run with several threads");
  app.add_flag("--live-blocks", settings.live_blocks, "Measure with up to a million blocks live");
  app.add_flag("--random-sizes", settings.random_sizes, "Measure random sizes, as RMM does");
  app.add_option("--max-blocks", settings.most_blocks, "Leave out those two's larger cases")
      ->check(CLI::Range(kLiveBlockCounts.front(), kLiveBlockCounts.back()));
  app.add_option("--timeout", settings.timeout_seconds, "Seconds for each replay; 0 for no limit")
      ->capture_default_str();
}

}  // namespace

std::optional<Options> parse_options(int count, const char* const* arguments) {
  Options options;
  std::vector<std::string> allocators;
  CLI::App app("Replays allocation traces on memlane and on its peers.", "memlane_replay");
  app.footer(help_footer());
  app.add_option("traces", options.traces, "Files that `memlane replay` reads");
  app.add_option("--device", options.device, "cpu, cuda or cuda:N (default: the best there is)");
  app.add_option("--allocators", allocators, "Such as A,B (default: all for the device)")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_settings(app, options.settings);
  app.add_option_function<std::string>(
         "--torch-plugin",
         // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread yet.
         [](const std::string& file) { setenv(kTorchPluginVariable, file.c_str(), 1); },
         "What `memlane build` prints, for torch-memlane")
      ->check(CLI::ExistingFile);
  app.add_flag("--describe", options.describe, "Only print the machine, as JSON");
  app.add_option("--json", options.json, "Also write the results to this file");
  try {
    app.parse(count, arguments);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return std::nullopt;
  }

  for (const std::string& name : allocators) {
    const AllocatorKind* kind = &find_allocator(name);
    if (std::ranges::count(options.allocators, kind) == 0) options.allocators.push_back(kind);
  }
  if (!options.traces.empty() || options.describe) return options;
  Settings& settings = options.settings;
  if (settings.verify) throw std::invalid_argument("--verify needs a trace");
  if (!settings.live_blocks && !settings.random_sizes) {
    throw std::invalid_argument(
        "name at least one trace, or give --live-blocks or --random-sizes; see --help");
  }
  settings.search = settings.threads = false;
  return options;
}

}  // namespace memlane::bench
