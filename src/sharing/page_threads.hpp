// The driver exports and imports one page a call, and each call is slow. So threads share them.
#pragma once

#include <cstddef>
#include <functional>

namespace memlane::detail::sharing {

/// Calls `step` until it gives false, on several threads at once if `bytes` of pages are enough to
/// repay starting them. After an exception no step begins, and the first is thrown on.
void repeat_on_threads(std::size_t bytes, const std::function<bool()>& step);

}  // namespace memlane::detail::sharing
