#pragma once

#include <memory>
#include <vector>

namespace memlane::detail {

/// Things to destroy once a lock is released, because that can block or run others' code.
using Discards = std::vector<std::shared_ptr<const void>>;

}  // namespace memlane::detail
