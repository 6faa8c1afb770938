// The command line.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transfers/results.hpp"

namespace memlane::bench::transfers {

inline constexpr std::array<std::string_view, 12> kGroups = {
    "two-cores", "sweep",  "tasks", "batch",  "fill",  "strided",
    "idle",      "pinned", "file",  "cached", "tmpfs", "uncached"};

struct Options {
  std::vector<std::string> only;  ///< Empty for all groups.
  std::size_t max_size = kLargestSize;
  std::size_t effort = 1;
  std::optional<std::string> folder;
  std::optional<std::string> json;

  [[nodiscard]] bool wants(std::string_view group) const {
    return only.empty() || std::ranges::count(only, group) != 0;
  }
};

/// Nothing if it has printed the help. Throws for bad arguments.
[[nodiscard]] std::optional<Options> parse_options(int count, const char* const* arguments);

}  // namespace memlane::bench::transfers
