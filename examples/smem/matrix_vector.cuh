// A matrix times a vector, for sm_90 and later. TMA streams the matrix through a ring of tiles, and
// their swizzle lets each thread read a row of its own without bank conflicts.
#pragma once

#include <memlane/smem.hpp>

#include "tma.cuh"

namespace matrix_vector {

namespace smem = memlane::smem;

/// One for each row of a slice.
inline constexpr int kThreads = 128;
inline constexpr int kSliceColumns = 32;
inline constexpr int kStages = 4;

using Layout = smem::Swizzled<kThreads, kSliceColumns, 128>;
static_assert(smem::is_conflict_free<float, Layout>(smem::down_column(sizeof(float4))));

struct Slices : smem::Buffer<smem::TileArray<float, Layout, kStages>> {};
struct Arrivals : smem::Buffer<smem::Array<tma::Barrier, kStages>> {};
using Plan = smem::Plan<Slices, Arrivals>;
/// Shared memory allows no more, so the compiler need not save registers for more.
inline constexpr int kBlocksPerSm = Plan::blocks_per_sm(90);

/// `matrix` is a `tma::tensor_map<Layout>`. `kThreads` divides its rows, and `kSliceColumns` its
/// columns. The grid is rows / kThreads.
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    planned(const __grid_constant__ CUtensorMap matrix, const float4* __restrict__ vector,
            float* __restrict__ product, int columns) {
  const auto memory = Plan::open();
  const auto slices = memory.get<Slices>();
  const auto arrivals = memory.get<Arrivals>();

  const int row = threadIdx.x;
  const int first_row = blockIdx.x * kThreads;
  const int steps = columns / kSliceColumns;
  const auto fetch = [&](int step) {
    if (row != 0 || step >= steps) return;
    const int stage = step % kStages;
    tma::arrive_and_expect(arrivals[stage], Layout::payload_bytes<float>());
    tma::start_load(slices[stage].data(), matrix, first_row, step * kSliceColumns, arrivals[stage]);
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
      const float4 left = slices[stage].load<float4>(row, column);
      const float4 right = *vector++;
      sum += left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
    }
    __syncthreads();  // The stage is free.
    fetch(step + kStages);
  }
  product[first_row + row] = sum;
}

}  // namespace matrix_vector
