// Memory that a framework has from the driver, counted as live and reserved in a pool.
#pragma once

#include <cstddef>

#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

void add_external(PoolCore& core, AddressRange range, const Origin& origin);

/// `range` may cover parts of several blocks, or none. Returns the bytes that were counted.
std::size_t remove_external(PoolCore& core, AddressRange range);

}  // namespace memlane::detail::framework
