// The evidence for a leak: how the memory that is never given back changes over a run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "trace/analysis/holders.hpp"

namespace memlane::trace {

/// The blocks of one owner, or of one size, or all blocks.
struct Group {
  Holder held;  ///< At the trend's last moment. The label is 0 unless this is an owner.
  std::optional<std::uint64_t> block_bytes = std::nullopt;
  /// Whether what it holds is known to come from one operation, by its whole call stack.
  bool alike = false;
  /// For each moment, the least that the group holds from then to the last moment.
  std::vector<std::uint64_t> floor = {};
};

struct Trend {
  std::vector<std::size_t> moments;  ///< Evenly spaced, from the start of the file's own events.
  std::vector<double> freed;         ///< All the bytes freed before each moment.
  std::vector<Group> groups;         ///< All blocks, and the owners and sizes that hold most.
};

/// `last` is not before the file's own events start.
[[nodiscard]] Trend trend_until(const PoolTrace& pool, const Labels& labels, std::size_t last);

}  // namespace memlane::trace
