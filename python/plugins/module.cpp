// `memlane._plugins`: the native parts of the frameworks' plug-ins and of the command.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>

#include <memlane/detail/framework.hpp>
#include <memlane/detail/settings.hpp>

#include "cupy_allocator.hpp"
#include "driver.hpp"
#include "gil.hpp"
#include "gpus.hpp"
#include "timing.hpp"

NB_MODULE(_plugins, module) {
  namespace nb = nanobind;
  using namespace memlane::plugins;

  nb::module_::import_("memlane._core");  // For `Device`, `MemoryKind` and the exceptions.
  bind_cupy(module);

  namespace framework = memlane::detail::framework;
  using memlane::Pool;
  module.def("deallocate_after_device", [](const Pool& pool, std::uintptr_t address) {
    framework::deallocate_after_device(pool, reinterpret_cast<void*>(address));
  });
  module.def("wait_for_device",
             [](const Pool& pool) { without_gil([&] { framework::wait_for_device(pool); }); });
  module.def("release_cached",
             [](const Pool& pool) { without_gil([&] { framework::release_cached(pool); }); });
  module.def("idle_bytes", [](const Pool& pool) {
    std::size_t bytes = 0;
    without_gil([&] { bytes = framework::idle_bytes(pool); });
    return bytes;
  });
  module.def("can_borrow", [](int gpu, std::uintptr_t handle) {
    return framework::can_borrow(memlane::Device::cuda(gpu),
                                 reinterpret_cast<memlane::NativeStream>(handle));
  });

  module.attr("MOST_GPUS") = kMostGpus;
  module.def("pool_of", [](int index) {
    const Pool* pool = nullptr;
    without_gil([&] { pool = &pool_of(index); });
    return *pool;
  });
  module.def("address_of_pool_of", [] { return reinterpret_cast<std::uintptr_t>(&pool_of); });
  module.def("is_open", is_open);
  module.def("open_as", [](int index, const memlane::Device& device) {
    without_gil([&] { open_as(index, device); });
  });

  module.def("driver_version", driver_version);
  module.def("gpu_attribute", gpu_attribute);
  module.def("started_gpus", started_gpus);
  module.def("unknown_settings", memlane::detail::unknown_settings);

  nb::enum_<Contender>(module, "Contender")
      .value("memlane", Contender::memlane)
      .value("system", Contender::system)
      .value("system_async", Contender::system_async);
  const nb::call_guard<nb::gil_scoped_release> no_gil;
  module.def("time_allocation", time_allocation, no_gil);
  module.def("time_copy", time_copy, no_gil);
}
