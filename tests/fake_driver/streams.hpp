// The handles of streams and events.
#pragma once

#include "fake_driver/scheduler.hpp"

namespace memlane::testing::fake {

/// A default stream's handle is resolved through the current context.
[[nodiscard]] std::shared_ptr<Queue> queue_of(CUstream stream);

[[nodiscard]] std::size_t live_streams();
[[nodiscard]] std::size_t live_events();

}  // namespace memlane::testing::fake
