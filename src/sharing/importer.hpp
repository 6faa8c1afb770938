// Mapping another process's memory, and holding it.
#pragma once

#include <memory>
#include <optional>

#include <memlane/memory_view.hpp>

#include "sharing/protocol.hpp"

namespace memlane::detail::sharing {

/// Opens a handle through its exporter's socket, even if that is this process's own.
[[nodiscard]] MemoryView import_remote(const Handle& handle, const Stream& stream);

/// For memory that was imported, a new handle from its exporter.
[[nodiscard]] std::optional<Handle> pass_on(const MemoryView& memory);

}  // namespace memlane::detail::sharing
