// The evidence for a leak: how the memory that is never given back changes over a run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "trace/analysis/holders.hpp"

namespace memlane::trace {

/// The blocks of one owner, or of one size, or all blocks.
struct Group {
  Holder held;  ///< At the trend's last moment. The label is 0 unless this is an owner.
  std::optional<std::uint64_t> block_bytes = std::nullopt;
  bool alike = true;  ///< Whether the blocks that it holds are all of one size.
  /// For each moment, the least that the group holds from then to the last moment.
  std::vector<std::uint64_t> floor = {};
  std::vector<std::uint64_t> block_floor = {};  ///< The same, in blocks.
};

struct Trend {
  std::vector<std::size_t> moments;  ///< Evenly spaced, from the start of the file's own events.
  std::vector<double> freed;         ///< All the bytes freed before each moment.
  /// The least and the most that was live from the moment before each, up to it.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> range;
  std::vector<Group> groups;  ///< All blocks, then the owners and sizes that hold most.
};

/// `last` is not before the file's own events start.
[[nodiscard]] Trend trend_until(const PoolTrace& pool, const Labels& labels, std::size_t last);

}  // namespace memlane::trace
