#pragma once

#include "base/spin_lock.hpp"

namespace memlane::detail {

/// The lock of a small, plentiful object. Such objects share a few locks, so that a fork can take
/// every one. Nothing is locked under it, and nothing destroyed that could lock.
[[nodiscard]] SpinLock& striped_lock(const void* object);

}  // namespace memlane::detail
