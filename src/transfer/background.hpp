#pragma once

#include <functional>

namespace memlane::detail {

/// Runs `work`, which does not throw, on a thread that no copy depends on. It may block for as
/// long as it likes: later work then gets another thread. Idle threads end.
void run_in_background(std::function<void()> work);

}  // namespace memlane::detail
