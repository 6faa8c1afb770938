// The calls that give new memory, which buffers and tensors share.
#pragma once

#include <string>

#include "objects.hpp"

namespace memlane::python {

/// With no device, that of the pool or the stream, or else the best. Puts those two in `options`.
[[nodiscard]] Device choose_device(nb::handle device, nb::handle stream, nb::handle pool,
                                   BufferOptions& options);

[[nodiscard]] Range allocate(std::size_t bytes, nb::handle device, nb::handle name, nb::handle kind,
                             nb::handle stream, nb::handle pool, nb::handle alignment);

[[nodiscard]] Array copy_of(const Array& array);
/// Refuses memory that is there already.
[[nodiscard]] Array copy_to(const Array& array, nb::handle device, nb::handle name);
[[nodiscard]] bool is_ordinary_memory_of(const Range& range, const Device& device);

void set_name(MemoryObject& self, nb::handle name);
void set_stream(MemoryObject& self, nb::handle stream);

/// Such as "'weights', 2048 bytes on cuda:0", with `detail` after the name.
[[nodiscard]] std::string summary_of(const Range& range, const std::string& detail);

}  // namespace memlane::python
