// Uses each part of the header in device code, with no other header, so that NVRTC can take it.
#pragma once

#include <memlane/smem.hpp>

using namespace memlane::smem;

enum Step { load, finish };
struct Stages : Buffer<TileArray<short, Swizzled<64, 64, 128>, STAGES>, load> {};
struct Result : Buffer<Tile<float, Padded<32, 32, 1>>, finish> {};
using Kernel = Plan<Stages, Result>;

extern "C" __global__ void planned(float* out) {
  static_assert(is_conflict_free<float, Result::Storage::Layout>(down_column(4)));
  static_assert(Kernel::most_stages<Stages>(75) == 7);
  const auto memory = Kernel::open();
  memory.phase<load>().get<Stages>()[1].sub<8, 8>(8, 8)(threadIdx.x, 3) = 1;
  __syncthreads();
  *out = memory.phase<finish>().get<Result>()(threadIdx.y, 2);
}

extern "C" __global__ void managed(float* out, int count) {
  SharedMemoryManager<128, 1024> manager;
  const auto scope = manager.scope();
  const auto tile = manager.tile<float, ColumnMajor<32, 32>>();
  manager.array<int>(count)[threadIdx.x] = 1;
  __syncthreads();
  *out = tile(threadIdx.y, 0) + SharedMemoryManager<>(manager.base()).array<float, 2>()[1];
}

/// With these indices, nvcc would split the stores of a plain cast.
extern "C" __global__ void vectors(float* out, int row, int column) {
  const auto tile = SharedMemoryManager<>().tile<float, RowMajor<32, 32>>();
  tile.store(row + threadIdx.y, column * 2, float2{*out * 3, *out * 5});
  __syncthreads();
  float4 quad = tile.load<float4>(row, column);
  quad.x += quad.y * quad.z + quad.w;
  tile.store(column, row, quad);
  __syncthreads();
  const float2 pair = tile.load<float2>(threadIdx.x, column * 2);
  *out = pair.x * pair.y;
}
