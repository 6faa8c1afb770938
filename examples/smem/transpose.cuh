// Transposes a matrix through a padded tile, so that it is both read and written along its rows.
#pragma once

#include <memlane/smem.hpp>

namespace transpose {

namespace smem = memlane::smem;

inline constexpr int kSide = 64;
inline constexpr int kWarps = 8;
inline constexpr int kThreads = 32 * kWarps;

using Layout = smem::Padded<kSide, kSide, 1>;
static_assert(smem::is_conflict_free<float, Layout>(smem::along_row(sizeof(float))));
static_assert(smem::is_conflict_free<float, Layout>(smem::down_column(sizeof(float))));

/// Only TMA would need the default alignment of 128.
struct Square : smem::Buffer<smem::Tile<float, Layout, alignof(float)>> {};
using Plan = smem::Plan<Square>;

/// Both sizes are multiples of `kSide`. The grid is (rows / kSide, columns / kSide).
__global__ void __launch_bounds__(kThreads)
    planned(const float* __restrict__ input, float* __restrict__ output, int rows, int columns) {
  const auto square = Plan::open().get<Square>();
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  input += (size_t{blockIdx.x} * kSide + warp) * columns + blockIdx.y * kSide + lane;
  output += (size_t{blockIdx.y} * kSide + warp) * rows + blockIdx.x * kSide + lane;

#pragma unroll
  for (int down = 0; down != kSide; down += kWarps) {
#pragma unroll
    for (int across = 0; across != kSide; across += 32) {
      square(warp + down, lane + across) = input[down * columns + across];
    }
  }
  __syncthreads();
#pragma unroll
  for (int down = 0; down != kSide; down += kWarps) {
#pragma unroll
    for (int across = 0; across != kSide; across += 32) {
      output[down * rows + across] = square(lane + across, warp + down);
    }
  }
}

}  // namespace transpose
