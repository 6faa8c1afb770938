// The twin of ../matrix_product.cuh: the same kernel, with its offsets computed by hand.
#pragma once

#include "../matrix_product.cuh"

namespace matrix_product {

inline constexpr int kSliceBytes = kSide * kDepth * sizeof(Bfloat16);
inline constexpr int kResultPitch = kSide + 8;
inline constexpr int kBytesByHand = 2 * kStages * kSliceBytes;

/// No TMA writes these slices, so the swizzle may follow the offset and the base needs no rounding.
__device__ __forceinline__ char* element(char* slices, int stage, unsigned row, unsigned column) {
  return slices + stage * kSliceBytes + (row * 128 + (column * 2 ^ row % 8 * 16));
}

__global__ void __launch_bounds__(kThreads)
    by_hand(const Bfloat16* a, const Bfloat16* b, float* c, int n, int k) {
  extern __shared__ __align__(16) char memory[];
  char* const a_slices = memory;
  char* const b_slices = memory + kStages * kSliceBytes;

  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int warp_row = warp / 4 * kWarpRows;
  const int warp_column = warp % 4 * kWarpColumns;
  const int copy_row = threadIdx.x / 8;
  const int copy_column = threadIdx.x % 8 * 8;
  const int steps = k / kDepth;
  a += (size_t{blockIdx.y} * kSide + copy_row) * k + copy_column;
  b += (size_t{blockIdx.x} * kSide + copy_row) * k + copy_column;

  // Past the last step the group is empty, which keeps the count of pending groups the same.
  const auto fetch = [&](int step) {
    if (step < steps) {
      const int stage = step % kStages;
#pragma unroll
      for (int down = 0; down != kSide; down += kThreads / 8) {
        const int from = down * k + step * kDepth;
        tensor_core::start_copy(element(a_slices, stage, copy_row + down, copy_column), a + from);
        tensor_core::start_copy(element(b_slices, stage, copy_row + down, copy_column), b + from);
      }
    }
    tensor_core::close_copy_group();
  };

  float sums[kWarpRows / 16][kWarpColumns / 8][4] = {};
  for (int step = 0; step != kStages - 1; ++step) fetch(step);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    tensor_core::wait_for_copy_groups<kStages - 2>();
    __syncthreads();  // This step's slices are whole, and the last step's are free.
    fetch(step + kStages - 1);
    const int stage = step % kStages;
#pragma unroll
    for (int depth = 0; depth != kDepth; depth += 16) {
      unsigned b_parts[kWarpColumns / 16][4];
#pragma unroll
      for (int j = 0; j != kWarpColumns / 16; ++j) {
        const int row = warp_column + j * 16 + lane / 16 * 8 + lane % 8;
        tensor_core::load_matrices(b_parts[j],
                                   element(b_slices, stage, row, depth + lane / 8 % 2 * 8));
      }
#pragma unroll
      for (int i = 0; i != kWarpRows / 16; ++i) {
        unsigned a_part[4];
        const int row = warp_row + i * 16 + lane % 16;
        tensor_core::load_matrices(a_part, element(a_slices, stage, row, depth + lane / 16 * 8));
#pragma unroll
        for (int j = 0; j != kWarpColumns / 16; ++j) {
          tensor_core::multiply_add(sums[i][2 * j], a_part, b_parts[j][0], b_parts[j][1]);
          tensor_core::multiply_add(sums[i][2 * j + 1], a_part, b_parts[j][2], b_parts[j][3]);
        }
      }
    }
  }
  __syncthreads();  // Between phases. Every copy has arrived, as the pending groups are empty.

  float* const result = reinterpret_cast<float*>(memory);
#pragma unroll
  for (int i = 0; i != kWarpRows / 16; ++i) {
#pragma unroll
    for (int j = 0; j != kWarpColumns / 8; ++j) {
      const int row = warp_row + i * 16 + lane / 4;
      const int column = warp_column + j * 8 + lane % 4 * 2;
      reinterpret_cast<float2&>(result[row * kResultPitch + column]) = {sums[i][j][0],
                                                                        sums[i][j][1]};
      reinterpret_cast<float2&>(result[(row + 8) * kResultPitch + column]) = {sums[i][j][2],
                                                                              sums[i][j][3]};
    }
  }
  __syncthreads();
  c += size_t{blockIdx.y} * kSide * n + blockIdx.x * kSide + lane * 4;
#pragma unroll 4
  for (int down = 0; down != kSide; down += kThreads / 32) {
    const int row = warp + down;
    reinterpret_cast<float4&>(c[row * n]) =
        reinterpret_cast<float4&>(result[row * kResultPitch + lane * 4]);
  }
}

}  // namespace matrix_product
