#include <nanobind/stl/optional.h>

#include "bind.hpp"
#include "trace/replay.hpp"

namespace memlane::trace {
namespace {

ReplaySetup make_setup(const Device& device, std::optional<std::size_t> limit, nb::handle show) {
  return {device, limit, [show](std::size_t done) {
            const nb::gil_scoped_acquire gil;
            if (PyErr_CheckSignals() != 0) throw nb::python_error();
            show(done);
          }};
}

}  // namespace

void bind_replaying(nb::module_& module) {
  nb::class_<ReplayFailure>(module, "ReplayFailure")
      .def_ro("event", &ReplayFailure::event)
      .def_ro("requested_bytes", &ReplayFailure::requested_bytes)
      .def_ro("live_bytes", &ReplayFailure::live_bytes)
      .def_ro("reserved_bytes", &ReplayFailure::reserved_bytes);

  nb::class_<ReplayResult>(module, "ReplayResult")
      .def_ro("used_device", &ReplayResult::used_device)
      .def_ro("peak_live_bytes", &ReplayResult::peak_live_bytes)
      .def_ro("peak_reserved_bytes", &ReplayResult::peak_reserved_bytes)
      .def_ro("page_moves", &ReplayResult::page_moves)
      .def_ro("driver_calls", &ReplayResult::driver_calls)
      .def_ro("seconds", &ReplayResult::seconds)
      .def_ro("failure", &ReplayResult::failure);

  const nb::call_guard<nb::gil_scoped_release> no_gil;
  module.def(
      "replay",
      [](const PoolTrace& trace, const Device& device, std::optional<std::size_t> limit,
         nb::handle show) { return replay(trace, make_setup(device, limit, show)); },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), no_gil);
  module.def(
      "find_least_limit",
      [](const PoolTrace& trace, const Device& device, nb::handle show) {
        return find_least_limit(trace, make_setup(device, std::nullopt, show));
      },
      no_gil);
}

}  // namespace memlane::trace
