#pragma once

#include <memlane/export.hpp>
#include <memlane/pool.hpp>

namespace memlane::detail {

/// Walks all of a pool's structures under its lock, and throws a `std::logic_error` that names the
/// first invariant to fail. It is for tests.
MEMLANE_API void validate(const Pool& pool);

}  // namespace memlane::detail
