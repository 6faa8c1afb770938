// The GPUs on which a plug-in has used memlane. All of it is thread-safe, and needs no GIL.
#pragma once

#include <memlane/device.hpp>
#include <memlane/pool.hpp>

namespace memlane::plugins {

/// Counting the GPUs would start CUDA, and room for one that does not exist costs nothing.
inline constexpr int kMostGpus = 64;

/// The pool that the frameworks share on a GPU, which lasts as long as the process. The first call
/// gives this GPU and the others in use access to each other: no framework says when it turns on
/// peer access.
[[nodiscard]] const Pool& pool_of(int index);

/// Whether `pool_of` has been called for that GPU.
[[nodiscard]] bool is_open(int index);

/// Makes `device` serve as the GPU of that index, unless that is open.
const Pool& open_as(int index, const Device& device);

}  // namespace memlane::plugins
