// The threads that help with large pieces of host work. They make no driver calls, take none of
// the library's other locks, and sleep when idle.
#pragma once

#include <cstddef>
#include <functional>

namespace memlane::detail {

inline constexpr std::size_t kMaxTeamSize = 256;

/// The most threads that one job uses, its caller included. Throws for a bad MEMLANE_COPY_THREADS.
[[nodiscard]] std::size_t team_size();
/// Zero goes back to the variable, or else to the default.
void set_team_size(std::size_t threads);

/// Calls `piece(offset, bytes)` for consecutive pieces of `total`, on this thread and on the
/// team's, and returns when all have ended. Throws the first exception that a piece threw.
void in_parallel(std::size_t total, std::size_t piece_bytes,
                 const std::function<void(std::size_t, std::size_t)>& piece);

}  // namespace memlane::detail
