// Devices, and the kinds of memory that they offer.
#include <memlane/pool.hpp>

#include "arguments.hpp"
#include "bind.hpp"

namespace memlane::python {
namespace {

nb::list all_devices() {
  nb::list devices;
  for (const Device& device : unlocked(Device::all)) devices.append(device);
  return devices;
}

bool enable_peer_access(const Device& self, nb::handle peer) {
  const Device chosen = to_device(peer);
  return unlocked([&] { return self.enable_peer_access(chosen); });
}

}  // namespace

void bind_devices(nb::module_& module) {
  const nb::call_guard<Unlocked> without_gil;

  nb::enum_<DeviceType>(module, "DeviceType")
      .value("cpu", DeviceType::cpu)
      .value("cuda", DeviceType::cuda);

  nb::enum_<MemoryKind>(module, "MemoryKind",
                        "Where memory lives. On the CPU, all but `shared` are `host`.")
      .value("device", MemoryKind::device)
      .value("host", MemoryKind::host)
      .value("pinned", MemoryKind::pinned)
      .value("managed", MemoryKind::managed)
      .value("shared", MemoryKind::shared);

  nb::class_<MemInfo>(module, "MemInfo", nb::is_final())
      .def_ro("free", &MemInfo::free)
      .def_ro("total", &MemInfo::total)
      .def("__repr__", [](const MemInfo& info) {
        return nb::str("MemInfo(free={}, total={})").format(info.free, info.total);
      });

  nb::class_<Device>(module, "Device", nb::is_final(), "The CPU, or one GPU.")
      .def_static("best", &Device::best, without_gil,
                  "The device that MEMLANE_DEVICE names, else the first GPU, else the CPU.")
      .def_static("cpu", &Device::cpu)
      .def_static("cuda", &Device::cuda, "index"_a = 0, without_gil)
      .def_static(
          "parse", [](const std::string& text) { return Device::parse(text); }, "text"_a,
          without_gil, "Reads 'cpu', 'cuda' or 'cuda:N'.")
      .def_static("all", all_devices, "Every usable GPU, then the CPU.")
      .def("type", &Device::type)
      .def("index", &Device::index)
      .def("model", &Device::model)
      .def("mem_info", &Device::mem_info, without_gil)
      .def("enable_peer_access", enable_peer_access, "peer"_a,
           "Lets this GPU's kernels reach the pages of another's pools, if they are connected.")
      .def("default_stream", &Device::default_stream, without_gil)
      .def("pool", &Device::pool, "kind"_a = MemoryKind::device, without_gil,
           "The pool that buffers of this kind use unless they are given another.")
      .def("is_host_accessible", &Device::is_host_accessible, "kind"_a)
      .def("is_device_accessible", &Device::is_device_accessible, "kind"_a)
      .def(
          "__eq__", [](const Device& left, const Device& right) { return left == right; },
          nb::is_operator())
      .def("__hash__", [](const Device& self) { return self.index(); })
      .def("__str__", [](const Device& self) { return to_string(self); })
      .def("__repr__", [](const Device& self) { return "Device('" + to_string(self) + "')"; })
      .def(
          "__init__", [](Device* self, nb::handle name) { new (self) Device(to_device(name)); },
          "name"_a)
      .def("__reduce__", [](const Device& self) {
        return nb::make_tuple(nb::type<Device>(), nb::make_tuple(to_string(self)));
      });
}

}  // namespace memlane::python
