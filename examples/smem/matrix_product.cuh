// A tensor-core matrix product for sm_80 and later. A pipeline of swizzled stages feeds it, and its
// epilogue takes over their memory to write whole rows.
#pragma once

#include <memlane/smem.hpp>

#include "tensor_core.cuh"

namespace matrix_product {

namespace smem = memlane::smem;
using tensor_core::Bfloat16;

/// A block makes a square of the product, from slices of `kDepth` columns of each factor.
inline constexpr int kSide = 128;
inline constexpr int kDepth = 64;
inline constexpr int kStages = 3;
/// Two by four warps.
inline constexpr int kThreads = 256;
inline constexpr int kWarpRows = 64;
inline constexpr int kWarpColumns = 32;

using SliceLayout = smem::Swizzled<kSide, kDepth, 128>;
using ResultLayout = smem::Padded<kSide, kSide, 8>;

enum Phase { kMultiply, kEpilogue };
struct SlicesOfA : smem::Buffer<smem::TileArray<Bfloat16, SliceLayout, kStages>, kMultiply> {};
struct SlicesOfB : smem::Buffer<smem::TileArray<Bfloat16, SliceLayout, kStages>, kMultiply> {};
struct Result : smem::Buffer<smem::Tile<float, ResultLayout>, kEpilogue> {};
using Plan = smem::Plan<SlicesOfA, SlicesOfB, Result>;

static_assert(Plan::require_fit<86>());
static_assert(Plan::most_stages<SlicesOfA, SlicesOfB>(86) == kStages);
static_assert(Plan::packed_bytes == 2 * SlicesOfA::Storage::storage_bytes, "the result is free");
static_assert(smem::is_conflict_free<Bfloat16, SliceLayout>(smem::down_column(16)));
static_assert(
    smem::is_conflict_free<float, ResultLayout>(smem::as_store(smem::warp_access(8, [](int lane) {
      return smem::At{lane / 4, lane % 4 * 2};
    }))));

/// C = A * transpose(B), all row-major: A is m by k, and B is n by k. `kSide` divides m and n, and
/// `kDepth` divides k. The grid is (n / kSide, m / kSide).
__global__ void __launch_bounds__(kThreads)
    planned(const Bfloat16* a, const Bfloat16* b, float* c, int n, int k) {
  const auto memory = Plan::open();
  const auto a_slices = memory.phase<kMultiply>().get<SlicesOfA>();
  const auto b_slices = memory.phase<kMultiply>().get<SlicesOfB>();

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
        tensor_core::start_copy(&a_slices[stage](copy_row + down, copy_column), a + from);
        tensor_core::start_copy(&b_slices[stage](copy_row + down, copy_column), b + from);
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
        tensor_core::load_matrices(b_parts[j], &b_slices[stage](row, depth + lane / 8 % 2 * 8));
      }
#pragma unroll
      for (int i = 0; i != kWarpRows / 16; ++i) {
        unsigned a_part[4];
        const int row = warp_row + i * 16 + lane % 16;
        tensor_core::load_matrices(a_part, &a_slices[stage](row, depth + lane / 16 * 8));
#pragma unroll
        for (int j = 0; j != kWarpColumns / 16; ++j) {
          tensor_core::multiply_add(sums[i][2 * j], a_part, b_parts[j][0], b_parts[j][1]);
          tensor_core::multiply_add(sums[i][2 * j + 1], a_part, b_parts[j][2], b_parts[j][3]);
        }
      }
    }
  }
  __syncthreads();  // Between phases. Every copy has arrived, as the pending groups are empty.

  const auto result = memory.phase<kEpilogue>().get<Result>();
#pragma unroll
  for (int i = 0; i != kWarpRows / 16; ++i) {
#pragma unroll
    for (int j = 0; j != kWarpColumns / 8; ++j) {
      const int row = warp_row + i * 16 + lane / 4;
      const int column = warp_column + j * 8 + lane % 4 * 2;
      reinterpret_cast<float2&>(result(row, column)) = {sums[i][j][0], sums[i][j][1]};
      reinterpret_cast<float2&>(result(row + 8, column)) = {sums[i][j][2], sums[i][j][3]};
    }
  }
  __syncthreads();
  c += size_t{blockIdx.y} * kSide * n + blockIdx.x * kSide + lane * 4;
#pragma unroll 4
  for (int down = 0; down != kSide; down += kThreads / 32) {
    const int row = warp + down;
    reinterpret_cast<float4&>(c[row * n]) = reinterpret_cast<float4&>(result(row, lane * 4));
  }
}

}  // namespace matrix_product
