// The parts of `memlane._trace`.
#pragma once

#include <nanobind/nanobind.h>

namespace memlane::trace {

namespace nb = nanobind;

void bind_reading(nb::module_& module);
void bind_replaying(nb::module_& module);
void bind_analysis(nb::module_& module);

}  // namespace memlane::trace
