// The timed loops of `memlane bench`. Each runs for about `seconds`, after warming up.
#pragma once

#include <cstddef>

#include <memlane/device.hpp>

namespace memlane::plugins {

enum class Contender {
  memlane,
  system,        ///< `cuMemAlloc` and `cuMemcpy`; on the CPU, `malloc` and `memcpy`.
  system_async,  ///< `cuMemAllocAsync`, with its pool told to keep what is freed.
};

/// The seconds that allocating and freeing one block takes, with a few others live.
[[nodiscard]] double time_allocation(const Device& device, Contender contender, std::size_t bytes,
                                     double seconds);

/// The seconds that one blocking copy between host memory of `kind` and the device takes. Throws
/// `std::runtime_error` if the bytes do not arrive.
[[nodiscard]] double time_copy(const Device& device, Contender contender, MemoryKind kind,
                               bool upload, std::size_t bytes, double seconds);

}  // namespace memlane::plugins
