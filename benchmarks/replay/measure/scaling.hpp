// Calls a second from threads that each have a stream of their own.
#pragma once

#include "replay/allocators/allocator.hpp"

namespace memlane::bench {

inline constexpr unsigned kManyThreads = 8;

/// Million calls a second, over all threads.
struct Scaling {
  double one_thread = 0;
  double many_threads = 0;
};

[[nodiscard]] Scaling measure_scaling(const AllocatorLibrary& library, const Device& device);

}  // namespace memlane::bench
