#include "pins.hpp"

#include <memlane/scoped_pin.hpp>

#include "arguments.hpp"
#include "bind.hpp"
#include "foreign.hpp"

namespace memlane::python {
namespace {

struct Pin {
  Range range;
  ScopedPin pin;  // Ends before the memory is let go.
};

struct PinObject {
  std::shared_ptr<Pin> pin;
};

struct PinnedRange {
  std::uintptr_t begin;
  std::uintptr_t end;
  std::weak_ptr<Pin> pin;
};

std::vector<PinnedRange>& pinned_ranges() {
  static auto* const ranges = new std::vector<PinnedRange>;
  return *ranges;
}

void make_pin(PinObject* self, nb::handle memory, nb::handle device) {
  const Device chosen = to_device(device);
  const std::shared_ptr<Pin> held(new Pin{to_range(memory, "memory", {nb::none(), true}), {}},
                                  delete_unlocked<Pin>);
  const MemoryView view = held->range.view();
  held->pin = unlocked([&] { return ScopedPin(view.data(), view.size_bytes(), chosen); });
  if (held->pin) {
    std::erase_if(pinned_ranges(), [](const PinnedRange& range) { return range.pin.expired(); });
    const std::uintptr_t begin = address_of(view.data());
    pinned_ranges().push_back({begin, begin + view.size_bytes(), held});
  }
  new (self) PinObject{held};
}

}  // namespace

bool collect_pins(const MemoryView& memory, std::vector<std::shared_ptr<const void>>& pins) {
  const std::uintptr_t begin = address_of(memory.data());
  const std::uintptr_t end = begin + memory.size_bytes();
  bool covered = false;
  for (const PinnedRange& range : pinned_ranges()) {
    if (range.end <= begin || end <= range.begin) continue;
    if (std::shared_ptr<Pin> pin = range.pin.lock()) {
      pins.push_back(std::move(pin));
      covered |= range.begin <= begin && end <= range.end;
    }
  }
  return covered;
}

void bind_pins(nb::module_& module) {
  nb::class_<PinObject>(module, "ScopedPin", nb::is_final(),
                        "Keeps a host array pinned until it is reset, and its copies have ended.")
      .def("__init__", make_pin, "memory"_a, "device"_a = nb::none())
      .def("reset", [](PinObject& self) { self.pin.reset(); })
      .def("__bool__", [](const PinObject& self) { return self.pin && self.pin->pin; })
      .def("__enter__", [](nb::handle self) { return self; })
      .def("__exit__", [](PinObject& self, const nb::args& /*exception*/) { self.pin.reset(); });
}

}  // namespace memlane::python
