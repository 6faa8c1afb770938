// The host's share of a GPU stream's work. A GPU stream must never wait for a thread that still
// has driver calls to make, so such work runs beside it, in order, on a CPU stream: its lane.
#pragma once

#include <memory>

#include "device/backend.hpp"
#include "device/cpu/shared_workers.hpp"

namespace memlane::detail {

/// Queues `work` on the lane of a GPU stream that is not capturing.
void enqueue_on_host_lane(Backend& gpu, NativeStream stream, PolledWork work);

/// The end of the lane's work so far. Null if it has none, as always for a CPU stream.
[[nodiscard]] std::shared_ptr<NativeEvent> host_lane_end(Backend& backend, NativeStream stream);

inline void join_host_lane(Backend& backend, NativeStream stream) {
  if (const auto end = host_lane_end(backend, stream)) end->synchronize();
}

}  // namespace memlane::detail
