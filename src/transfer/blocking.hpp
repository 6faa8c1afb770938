// Copies and fills that return when the bytes have arrived.
#pragma once

#include <cstddef>

#include <memlane/stream.hpp>

#include "transfer/endpoint.hpp"

namespace memlane::detail {

/// Throws unless the host may wait for `stream`: its device is usable and it is not being
/// captured. `stream` is not a bare handle; no stream passes.
void require_waitable(const Stream& stream);

/// Both follow the work queued so far on `stream`, which is optional, and on the ends' streams.
/// Ranges may overlap. `bytes` is not zero.
void copy_and_wait(const Endpoint& to, const Endpoint& from, std::size_t bytes,
                   const Stream& stream);
void fill_and_wait(const Endpoint& to, std::byte value, std::size_t bytes, const Stream& stream);

}  // namespace memlane::detail
