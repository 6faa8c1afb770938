// The command line.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <optional>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "transfers/results.hpp"

namespace memlane::bench::transfers {

inline constexpr std::array<std::string_view, 9> kGroups = {
    "two-cores", "sweep", "tasks", "batch", "fill", "strided", "idle", "pinned", "file"};

inline constexpr std::string_view kUsage = R"(Usage: memlane_transfers [options]

Times memlane's copies and fills beside the CUDA runtime's, or without a GPU beside the C library's.
MEMLANE_DEVICE chooses the device.

  --only A,B        the groups to run (default: all)
  --max-size SIZE   the largest transfer, 64K to 4G; K, M and G count in 1024s (default: 4G)
  --effort N        sample N times as long, 1 to 100 (default: 1)
  --folder DIR      where the file group writes its file (default: the temporary folder)
  --json FILE       also write the results as JSON
  -h, --help

Groups:
  two-cores   the sweep's pairs that use host threads, in a process confined to two cores
  sweep       sizes from 1 B up, for each pair of memory kinds
  tasks       asynchronous copies that are waited for at once
  batch       10,000 scattered copies
  fill        patterns of 4, 8 and 16 bytes
  strided     pitched 2-D copies
  idle        CPU time while idle, and a copy that must wake the workers
  pinned      getting pinned memory
  file        a cached file to the device

Exit status: 0 if every case ran, 1 if one failed, 2 for bad input.
)";

struct Options {
  std::vector<std::string> only;  ///< Empty for all groups.
  std::size_t max_size = kLargestSize;
  std::size_t effort = 1;
  std::optional<std::filesystem::path> folder;
  std::optional<std::filesystem::path> json;
  bool help = false;

  [[nodiscard]] bool wants(std::string_view group) const {
    return only.empty() || std::ranges::count(only, group) != 0;
  }
};

inline std::size_t parse_max_size(std::string_view text) {
  std::size_t count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count);
  const std::string_view suffix(stop, end);
  std::size_t unit = suffix.empty() ? 1 : 0;
  if (suffix == "K" || suffix == "KiB") unit = kKiB;
  if (suffix == "M" || suffix == "MiB") unit = kMiB;
  if (suffix == "G" || suffix == "GiB") unit = kGiB;
  if (error == std::errc() && count <= kLargestSize) {
    const std::size_t bytes = count * unit;
    if (bytes >= 64 * kKiB && bytes <= kLargestSize) return bytes;
  }
  throw std::invalid_argument("--max-size takes a size from 64K to 4G, such as 256M, not '" +
                              std::string(text) + "'");
}

inline std::size_t parse_effort(std::string_view text) {
  std::size_t effort = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, effort).ptr == end && effort >= 1 && effort <= 100) {
    return effort;
  }
  throw std::invalid_argument("--effort takes a whole number from 1 to 100, not '" +
                              std::string(text) + "'");
}

inline void add_groups(std::string_view list, std::vector<std::string>& groups) {
  std::istringstream names{std::string(list)};
  for (std::string name; std::getline(names, name, ',');) {
    if (std::ranges::count(kGroups, name) == 0) {
      throw std::invalid_argument("--only: there is no group '" + name + "'; see --help");
    }
    groups.push_back(name);
  }
}

/// Throws `std::invalid_argument`.
[[nodiscard]] inline Options parse_options(std::span<const std::string_view> arguments) {
  Options options;
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    const std::string_view argument = arguments[at];
    const std::string option(argument.substr(0, argument.find('=')));
    const auto value = [&] {
      std::string_view text;
      if (option != argument) {
        text = argument.substr(option.size() + 1);
      } else if (++at < arguments.size()) {
        text = arguments[at];
      }
      if (!text.empty() && !text.starts_with("--")) return text;
      throw std::invalid_argument(option + " needs a value");
    };
    if (argument == "--help" || argument == "-h") {
      options.help = true;
    } else if (option == "--only") {
      add_groups(value(), options.only);
    } else if (option == "--max-size") {
      options.max_size = parse_max_size(value());
    } else if (option == "--effort") {
      options.effort = parse_effort(value());
    } else if (option == "--json") {
      options.json = value();
    } else if (option == "--folder") {
      options.folder = value();
      if (std::filesystem::is_directory(*options.folder)) continue;
      throw std::invalid_argument("--folder " + options.folder->string() + " is not a folder");
    } else {
      throw std::invalid_argument("unknown option '" + std::string(argument) + "'; see --help");
    }
  }
  return options;
}

}  // namespace memlane::bench::transfers
