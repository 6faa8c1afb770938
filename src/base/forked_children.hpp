// Shared memory is not copied at a fork, so a child would see whatever its parent next put there.
// The parent therefore keeps what a child has inherited until the child ends or calls exec.
#pragma once

#include <functional>
#include <memory>

namespace memlane::detail {

/// Holds `owner` for as long as the result lives, and after that for as long as a process does that
/// was forked meanwhile, or one that such a process forked. In that case `before_delay` is called
/// at once, and another thread drops `owner`.
[[nodiscard]] std::shared_ptr<const void> outlast_children(std::shared_ptr<const void> owner,
                                                           std::function<void()> before_delay = {});

}  // namespace memlane::detail
