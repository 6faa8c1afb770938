// For the bindings, which drop memory that other libraries' work may still use.
#pragma once

#include <memory>

#include <memlane/device.hpp>
#include <memlane/export.hpp>
#include <memlane/stream.hpp>

namespace memlane::detail {

/// Keeps `owner` until the work queued so far on `stream` has ended. Any thread may call it at any
/// time, and it waits only for want of a thread. A graph that is being captured does not count.
MEMLANE_API void hold_for_stream(std::shared_ptr<const void> owner, const Stream& stream);

/// The same for the work on all of a device's streams, including those that have been destroyed.
MEMLANE_API void hold_for_device(std::shared_ptr<const void> owner, const Device& device);

}  // namespace memlane::detail
