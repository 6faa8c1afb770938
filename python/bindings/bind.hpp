// The parts of the module, in the order in which they are added.
#pragma once

#include <nanobind/nanobind.h>

namespace memlane::python {

void bind_errors(nanobind::module_& module);
void bind_devices(nanobind::module_& module);
void bind_streams(nanobind::module_& module);
void bind_pools(nanobind::module_& module);

}  // namespace memlane::python
