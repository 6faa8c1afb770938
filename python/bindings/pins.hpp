// The host memory that Python has pinned.
#pragma once

#include <memory>
#include <vector>

#include <memlane/memory_view.hpp>

namespace memlane::python {

/// Adds the pins that overlap `memory`, which must outlive its copies. Returns whether one of them
/// covers it all. Needs the GIL.
bool collect_pins(const MemoryView& memory, std::vector<std::shared_ptr<const void>>& pins);

}  // namespace memlane::python
