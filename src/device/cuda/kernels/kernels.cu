// The kernels' entry points, under the names that `kernel_module.hpp` looks up.
#include "device/cuda/kernels/copy_segments.hpp"
#include "device/cuda/kernels/copy_strided.hpp"
#include "device/cuda/kernels/fill.hpp"

#define MEMLANE_KERNEL extern "C" __global__ __launch_bounds__(kBlockThreads)

namespace memlane::detail::cuda {

MEMLANE_KERNEL void memlane_copy_segments(const SegmentTable table) {
  const Segment segment = table.segments[blockIdx.x];
  copy_segment_thread(segment, blockIdx.y, threadIdx.x);
}

MEMLANE_KERNEL void memlane_fill(const WordFill fill) {
  fill_thread(fill, blockIdx.x, threadIdx.x);
}

MEMLANE_KERNEL void memlane_copy_strided(const StridedWords plan) {
  copy_strided_thread(plan, blockIdx.x, threadIdx.x);
}

}  // namespace memlane::detail::cuda
