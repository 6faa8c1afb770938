// What the library's kernels do, by their contracts and not by their code.
#pragma once

#include "fake_driver/scheduler.hpp"

namespace memlane::testing::fake {

struct Launch {
  /// The grid's width in blocks.
  unsigned columns;
  void** parameters;
};

[[nodiscard]] Work copy_segments_kernel(const Launch& launch);
[[nodiscard]] Work fill_kernel(const Launch& launch);
/// It faults unless, at each end, all from the lowest byte to the highest is accessible.
[[nodiscard]] Work copy_strided_kernel(const Launch& launch);

}  // namespace memlane::testing::fake
