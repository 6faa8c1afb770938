// The transfer settings in force. Each throws std::invalid_argument if its variable is bad.
#pragma once

#include <cstddef>

#include "device/gpu.hpp"

namespace memlane::detail {

/// A power of two.
[[nodiscard]] std::size_t ring_size();

[[nodiscard]] bool uses_direct_io();

/// Null if the GPU has none, or they are switched off.
[[nodiscard]] const Kernels* kernels_of(Gpu& gpu);

}  // namespace memlane::detail
