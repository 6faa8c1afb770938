// Hands buffers, views and tensors to other libraries. `self` is any of the three.
#pragma once

#include "interpreter.hpp"

namespace memlane::python {

/// The two slots of the buffer protocol, and a closing zero.
[[nodiscard]] const PyType_Slot* buffer_slots();
/// NumPy drops whatever the buffer protocol raises, Ctrl-C included, and then calls `__array__`.
void raise_swallowed_interruption();

[[nodiscard]] nb::tuple dlpack_device(nb::handle self);
[[nodiscard]] nb::object export_dlpack(nb::handle self, nb::handle stream, nb::handle max_version,
                                       nb::handle dl_device, nb::handle copy);

[[nodiscard]] nb::dict export_cuda_array(nb::handle self);

}  // namespace memlane::python
