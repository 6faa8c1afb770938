// The functions that CuPy calls for memory. They run no Python code.
#pragma once

#include <nanobind/nanobind.h>

namespace memlane::plugins {

/// Adds `CupyCurrent`, `CupyDevice` and `CupyAllocator`.
void bind_cupy(nanobind::module_& module);

}  // namespace memlane::plugins
