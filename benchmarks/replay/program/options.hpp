// The command line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "replay/allocators/catalog.hpp"

namespace memlane::bench {

/// What every child process is told.
struct Settings {
  unsigned warm_passes = 5;
  std::uint64_t seed = 1;
  unsigned timeout_seconds = 600;
  std::size_t most_blocks = 1'000'000;
  bool live_blocks = false;
  bool random_sizes = false;
  bool search = true;
  bool threads = true;
  bool verify = false;
};

struct Options {
  std::vector<std::filesystem::path> traces;
  std::optional<std::string> device;
  std::vector<const AllocatorKind*> allocators;  ///< Empty for all that run on the device.
  std::optional<std::filesystem::path> json;
  Settings settings;
  bool describe = false;
  bool help = false;
};

/// Throws `std::invalid_argument`.
[[nodiscard]] Options parse_options(std::span<const std::string_view> arguments);
[[nodiscard]] std::string usage_text();

}  // namespace memlane::bench
