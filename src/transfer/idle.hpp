#pragma once

#include <memlane/stream.hpp>

namespace memlane::detail {

/// Waits for a stream that is not capturing, and is probably idle. An event shows that in a third
/// of the time that the driver may take to synchronize an idle stream.
void synchronize_if_busy(const Stream& stream);

}  // namespace memlane::detail
