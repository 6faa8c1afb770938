// What memlane's pool would have done with a trace, in more detail than a replay keeps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "trace/model.hpp"
#include "trace/player.hpp"

namespace memlane::trace {

struct Comparison {
  std::vector<Reservation> reserved;     ///< A few thousand samples, the peak among them.
  std::vector<std::uint64_t> addresses;  ///< Of each block.
};

/// Nothing if the trace needs more than any pool can have.
[[nodiscard]] std::optional<Comparison> compare(const PoolTrace& pool, const Progress& progress);

/// Whether a pool with this limit serves the trace up to its last failure, and that request too.
[[nodiscard]] bool serves_failure(const PoolTrace& pool, std::size_t limit,
                                  const Progress& progress);

}  // namespace memlane::trace
