// Descriptors of pages that stay open for long, and may be thousands.
#pragma once

#include <memory>

#include "device/page_exchange.hpp"

namespace memlane::detail::sharing {

/// The one descriptor that all holders of this page share, or null if it has no holder.
[[nodiscard]] std::shared_ptr<const Descriptor> find_held_page(const DeviceIdentity& device,
                                                               const SharedPage& page);

/// Gives that descriptor, and makes `opened` it if there is none.
/// They never take the program's own room: the soft limit on open files is raised for them, and
/// where it cannot be they get half of it. Past that this throws `DeviceError`. Thread-safe.
[[nodiscard]] std::shared_ptr<const Descriptor> hold_page(const DeviceIdentity& device,
                                                          const SharedPage& page,
                                                          Descriptor opened);

}  // namespace memlane::detail::sharing
