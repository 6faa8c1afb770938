// The twin of ../transpose.cuh: the same kernel, with its offsets computed by hand.
#pragma once

#include "../transpose.cuh"

namespace transpose {

inline constexpr int kPitch = kSide + 1;
inline constexpr int kBytesByHand = kSide * kPitch * sizeof(float);

__global__ void __launch_bounds__(kThreads)
    by_hand(const float* __restrict__ input, float* __restrict__ output, int rows, int columns) {
  extern __shared__ float square[];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  input += (size_t{blockIdx.x} * kSide + warp) * columns + blockIdx.y * kSide + lane;
  output += (size_t{blockIdx.y} * kSide + warp) * rows + blockIdx.x * kSide + lane;

#pragma unroll
  for (int down = 0; down != kSide; down += kWarps) {
#pragma unroll
    for (int across = 0; across != kSide; across += 32) {
      square[(warp + down) * kPitch + lane + across] = input[down * columns + across];
    }
  }
  __syncthreads();
#pragma unroll
  for (int down = 0; down != kSide; down += kWarps) {
#pragma unroll
    for (int across = 0; across != kSide; across += 32) {
      output[down * rows + across] = square[(lane + across) * kPitch + warp + down];
    }
  }
}

}  // namespace transpose
