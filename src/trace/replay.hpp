// Makes a trace's calls on a new pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include <memlane/device.hpp>
#include <memlane/pool.hpp>

#include "trace/model.hpp"

namespace memlane::trace {

struct ReplaySetup {
  /// A GPU gives real memory to a trace of a GPU's own. All else runs on a pool that has none.
  Device device = Device::cpu();
  std::optional<std::size_t> limit = std::nullopt;
  /// Told several times a second how many events are done. What it throws ends the replay.
  std::function<void(std::size_t)> progress = nullptr;
};

struct ReplayFailure {
  std::size_t event = 0;  ///< Its index.
  std::uint64_t requested_bytes = 0;
  std::size_t live_bytes = 0;
  std::size_t reserved_bytes = 0;
};

/// After a failure, the figures are those up to it.
struct ReplayResult {
  bool used_device = false;
  std::size_t peak_live_bytes = 0;
  std::size_t peak_reserved_bytes = 0;
  std::uint64_t page_moves = 0;
  std::uint64_t driver_calls = 0;
  double seconds = 0;
  std::optional<ReplayFailure> failure = std::nullopt;
};

/// Touches no block and queues no work. Requests that failed in the trace are not made.
[[nodiscard]] ReplayResult replay(const PoolTrace& trace, const ReplaySetup& setup);

/// The least multiple of 2 MiB under which the replay completes; nothing if the device is too
/// small. The setup's own limit plays no part.
[[nodiscard]] std::optional<std::size_t> find_least_limit(const PoolTrace& trace,
                                                          ReplaySetup setup);

/// Leaves only the slack to the environment, whose settings are meant for the recorded program.
/// For no limit it has the largest, so follow it with `set_limit`.
[[nodiscard]] PoolOptions options_for_replay(const PoolTrace& trace,
                                             std::optional<std::size_t> limit);

}  // namespace memlane::trace
