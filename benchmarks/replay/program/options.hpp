// The command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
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
  std::vector<std::string> traces;
  std::optional<std::string> device;
  std::vector<const AllocatorKind*> allocators;  ///< Empty for all that run on the device.
  std::optional<std::string> json;
  Settings settings;
  bool describe = false;
};

/// Nothing if it has printed the help. Throws for bad arguments.
[[nodiscard]] std::optional<Options> parse_options(int count, const char* const* arguments);

}  // namespace memlane::bench
