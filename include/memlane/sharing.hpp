// Opening one process's memory in another, with no copy.
#pragma once

#include <string>
#include <string_view>

#include <memlane/export.hpp>
#include <memlane/memory_view.hpp>
#include <memlane/stream.hpp>

namespace memlane {

/// Waits for the work on `memory`, and gives a handle: a few bytes that one process of this user,
/// on this machine, can open once. Until then, or until this process ends, the handle keeps the
/// memory alive. Throws `std::invalid_argument` unless that is `MemoryKind::shared`, or a GPU's own
/// memory in a pool's pages.
[[nodiscard]] MEMLANE_API std::string export_memory(const MemoryView& memory);

/// Opens a handle. The bytes stay valid until the last view of them is gone and the work queued by
/// then on `stream` has ended, whatever becomes of the exporter. Throws `std::invalid_argument` for
/// a handle that is damaged, used or stale. A call that fails does not use the handle up.
[[nodiscard]] MEMLANE_API MemoryView import_memory(std::string_view handle,
                                                   const Stream& stream = {});

/// Uses up a handle without opening it, in any process. False if it was used or stale already.
MEMLANE_API bool revoke_export(std::string_view handle);

}  // namespace memlane
