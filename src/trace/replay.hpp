// What a whole trace costs on a new pool, and the least limit under which it completes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <memlane/device.hpp>

#include "trace/model.hpp"
#include "trace/player.hpp"

namespace memlane::trace {

struct ReplaySetup {
  Device device = Device::cpu();  ///< See `uses_device`.
  std::optional<std::size_t> limit = std::nullopt;
  Progress progress = nullptr;  ///< Told several times a second.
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

}  // namespace memlane::trace
