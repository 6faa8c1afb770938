// The parts of `Pool` that are for diagnosis.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include <memlane/pool.hpp>

namespace memlane::python {

[[nodiscard]] std::optional<GuardMode> to_guard_mode(nanobind::handle value);
[[nodiscard]] nanobind::list snapshot_of(const Pool& pool);
[[nodiscard]] nanobind::list check_guards_of(const Pool& pool);

}  // namespace memlane::python
