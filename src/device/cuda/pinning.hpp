// Registering ordinary host memory with the driver. Every call is legal during a capture.
#pragma once

#include <cstddef>

#include "device/cuda/context.hpp"

namespace memlane::detail::cuda {

/// Whether every GPU can register host memory, and then sees it at the host's address. It needs no
/// context to be open, and asks the driver only once.
[[nodiscard]] bool pinning_keeps_addresses(const Context& any);

/// Pins writable memory for every GPU. False if the driver refuses.
[[nodiscard]] bool try_pin_range(const Context& context, void* pointer, std::size_t bytes);

/// As `Gpu::pin`. It also throws `std::invalid_argument` for memory that the host cannot read.
void pin_range(const Context& context, const void* pointer, std::size_t bytes);

/// Waits for all work on the device. False if the driver still holds the range.
bool unpin_range(const Context& context, const void* pointer) noexcept;

}  // namespace memlane::detail::cuda
