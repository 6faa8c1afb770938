#include "replay/program/options.hpp"

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <limits>
#include <sstream>
#include <stdexcept>

#include "replay/measure/live_blocks.hpp"

namespace memlane::bench {
namespace {

constexpr unsigned kMostPasses = 10'000;

template <class Number>
Number parse_number(std::string_view option, std::string_view text, Number least,
                    Number most = std::numeric_limits<Number>::max()) {
  Number number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error == std::errc() && stop == end && number >= least && number <= most) return number;
  throw std::invalid_argument(std::string(option) + " takes a whole number from " +
                              std::to_string(least) + " to " + std::to_string(most) + ", not '" +
                              std::string(text) + "'");
}

void add_allocators(std::string_view list, std::vector<const AllocatorKind*>& kinds) {
  std::istringstream names{std::string(list)};
  for (std::string name; std::getline(names >> std::ws, name, ',');) {
    const AllocatorKind* kind = &find_allocator(name);
    if (std::ranges::count(kinds, kind) == 0) kinds.push_back(kind);
  }
}

bool apply_switch(std::string_view option, Options& options) {
  if (option == "--help" || option == "-h") {
    options.help = true;
  } else if (option == "--describe") {
    options.describe = true;
  } else if (option == "--live-blocks") {
    options.settings.live_blocks = true;
  } else if (option == "--random-sizes") {
    options.settings.random_sizes = true;
  } else if (option == "--verify") {
    options.settings.verify = true;
  } else if (option == "--no-search") {
    options.settings.search = false;
  } else if (option == "--no-threads") {
    options.settings.threads = false;
  } else {
    return false;
  }
  return true;
}

void apply_value(std::string_view option, std::string_view text, Options& options) {
  const auto value = [&] {
    if (!text.empty() && !text.starts_with("--")) return text;
    throw std::invalid_argument(std::string(option) + " needs a value");
  };
  if (option == "--device") {
    options.device = value();
  } else if (option == "--allocators") {
    add_allocators(value(), options.allocators);
  } else if (option == "--json") {
    options.json = value();
  } else if (option == "--passes") {
    options.settings.warm_passes = parse_number(option, value(), 1U, kMostPasses);
  } else if (option == "--max-blocks") {
    options.settings.most_blocks =
        parse_number(option, value(), kLiveBlockCounts.front(), kLiveBlockCounts.back());
  } else if (option == "--seed") {
    options.settings.seed = parse_number(option, value(), std::uint64_t{0});
  } else if (option == "--timeout") {
    options.settings.timeout_seconds = parse_number(option, value(), 0U);
  } else if (apply_switch(option, options)) {
    throw std::invalid_argument(std::string(option) + " takes no value");
  } else {
    throw std::invalid_argument("unknown option '" + std::string(option) + "'; see --help");
  }
}

}  // namespace

Options parse_options(std::span<const std::string_view> arguments) {
  Options options;
  bool only_traces = false;
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    const std::string_view argument = arguments[at];
    if (only_traces || !argument.starts_with('-')) {
      options.traces.emplace_back(argument);
    } else if (argument == "--") {
      only_traces = true;
    } else if (const std::size_t equals = argument.find('='); equals != std::string_view::npos) {
      apply_value(argument.substr(0, equals), argument.substr(equals + 1), options);
    } else if (!apply_switch(argument, options)) {
      apply_value(argument, ++at < arguments.size() ? arguments[at] : "", options);
    }
  }
  if (!options.traces.empty() || options.help || options.describe) return options;
  Settings& settings = options.settings;
  if (settings.verify) throw std::invalid_argument("--verify needs a trace");
  if (!settings.live_blocks && !settings.random_sizes) {
    throw std::invalid_argument(
        "name at least one trace, or give --live-blocks or --random-sizes; see --help");
  }
  settings.search = settings.threads = false;
  return options;
}

std::string usage_text() {
  const Settings defaults;
  std::ostringstream out;
  out << "Usage: memlane_replay [options] [TRACE...]\n\n"
         "Replays allocation traces on memlane and on its peers. A trace is CSV, gzipped or not,\n"
         "with the columns op (alloc or free), id, bytes and stream.\n\n"
         "  --device NAME       cpu, cuda or cuda:N (default: the best there is)\n"
         "  --allocators A,B    the allocators to run (default: all for the device)\n"
      << "  --passes N          warm passes after the cold one (default: " << defaults.warm_passes
      << ")\n  --seed N            for all that is drawn at random (default: " << defaults.seed
      << ")\n"
      << "  --verify            also replay on busy streams, with a tag in every block\n"
         "  --no-search         skip the search for the least limit that completes\n"
         "  --no-threads        skip the measurement with several threads\n"
         "  --live-blocks       measure calls with a thousand to a million blocks live\n"
         "  --random-sizes      measure random sizes and random frees, as RMM's benchmark does\n"
         "  --max-blocks N      leave out those two's cases of more than N blocks\n"
         "  --describe          only print the machine, as JSON\n"
         "  --json FILE         also write the results as JSON\n"
         "  --timeout SECONDS   for one allocator on one trace; 0 for none (default: "
      << defaults.timeout_seconds << ")\n  -h, --help\n\nAllocators:\n";
  for (const AllocatorKind& kind : allocator_kinds()) {
    out << "  " << std::left << std::setw(18) << kind.name << std::setw(6)
        << (kind.only_on ? to_string(*kind.only_on) : "any") << kind.description << '\n';
  }
  out << "\nExit status: 0 if every replay ran, 1 if one failed, 2 for bad input.\n";
  return out.str();
}

}  // namespace memlane::bench
