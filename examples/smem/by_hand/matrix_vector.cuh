// The twin of ../matrix_vector.cuh: the same kernel, with its offsets computed by hand.
#pragma once

#include "../matrix_vector.cuh"

namespace matrix_vector {

inline constexpr int kSliceBytes = kThreads * kSliceColumns * sizeof(float);
/// With the slack to round a base that is aligned to 16 up to the swizzle's period.
inline constexpr int kBytesByHand = 1024 - 16 + kStages * (kSliceBytes + sizeof(tma::Barrier));

__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    by_hand(const __grid_constant__ CUtensorMap matrix, const float4* __restrict__ vector,
            float* __restrict__ product, int columns) {
  extern __shared__ __align__(16) char memory[];
  const unsigned base = tma::shared_address(memory);
  char* const slices = memory + (((base + 1023) & ~1023U) - base);
  auto* const arrivals = reinterpret_cast<tma::Barrier*>(slices + kStages * kSliceBytes);

  const int row = threadIdx.x;
  const int first_row = blockIdx.x * kThreads;
  const int steps = columns / kSliceColumns;
  const auto fetch = [&](int step) {
    if (row != 0 || step >= steps) return;
    const int stage = step % kStages;
    tma::arrive_and_expect(arrivals[stage], kThreads * kSliceColumns * sizeof(float));
    tma::start_load(slices + stage * kSliceBytes, matrix, first_row, step * kSliceColumns,
                    arrivals[stage]);
  };

  if (row == 0) {
    for (int stage = 0; stage != kStages; ++stage) tma::initialize(arrivals[stage]);
  }
  __syncthreads();
  for (int step = 0; step != kStages; ++step) fetch(step);

  float sum = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int stage = step % kStages;
    tma::wait(arrivals[stage], step / kStages);
#pragma unroll
    for (int column = 0; column != kSliceColumns; column += 4) {
      const int offset = row * 128 + (column * 4 ^ (row & 7) * 16);
      const float4 left = *reinterpret_cast<float4*>(slices + stage * kSliceBytes + offset);
      const float4 right = *vector++;
      sum += left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
    }
    __syncthreads();  // The stage is free.
    fetch(step + kStages);
  }
  product[first_row + row] = sum;
}

}  // namespace matrix_vector
