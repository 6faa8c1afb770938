// Everything that a run found, and the figures derived from it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "replay/program/job.hpp"

namespace memlane::bench {

struct TraceSummary {
  std::string name;
  std::filesystem::path file;
  std::size_t events = 0;
  std::size_t calls = 0;  ///< In one pass: the events, and the closing frees.
  std::size_t streams = 0;
  std::size_t recorded_peak_live = 0;
};

enum class Figure { cold_ns, warm_ns, reserved_over_live, least_limit };

struct AllocatorResults {
  const AllocatorKind* kind = nullptr;
  bool required = false;  ///< Asked for by name, so that its absence is a failure.
  std::string version = {};
  std::string missing = {};
  std::vector<Findings> traces = {};       ///< In the order of `Results::traces`.
  std::vector<Findings> live_blocks = {};  ///< In the order of `Results::live_block_counts`.
  Findings threads = {};
  Findings random = {};

  /// Nothing where it was not measured or has no meaning.
  [[nodiscard]] std::optional<double> figure(Figure which, std::size_t trace) const;
  /// Nothing unless every trace has the figure, since means over different traces don't compare.
  [[nodiscard]] std::optional<double> geometric_mean(Figure which) const;

  /// Nothing for a case that was cut short, or an allocator that keeps no peak.
  [[nodiscard]] std::optional<double> random_reserved_over_live(std::size_t place) const;
};

struct Results {
  Device device;
  Settings settings = {};
  std::vector<TraceSummary> traces = {};
  std::vector<std::size_t> live_block_counts = {};
  std::vector<RandomCase> random_cases = {};
  std::vector<AllocatorResults> allocators = {};

  /// An allocator that knows nothing of streams cannot be given busy ones.
  [[nodiscard]] bool verifies(const AllocatorResults& allocator) const {
    return settings.verify && allocator.kind->order != FreeOrder::none;
  }
  /// What makes the program exit with a failure.
  [[nodiscard]] std::vector<std::string> failures() const;
};

}  // namespace memlane::bench
