// The copy threads, for the libraries that are built on memlane's. This is not public API.
#pragma once

#include <cstddef>
#include <functional>

#include <memlane/export.hpp>

namespace memlane::detail {

/// Calls `work` for each index below `count`, on this thread and on the copy threads, so it makes
/// no driver call. After a failure no more calls begin, and that of the lowest index is thrown.
MEMLANE_API void for_each_in_parallel(std::size_t count,
                                      const std::function<void(std::size_t)>& work);

}  // namespace memlane::detail
