// Checks that a tile's vector loads and stores move the elements that indexing finds.
#pragma once

#include <numeric>

#include <memlane/smem.hpp>

#include "device_array.cuh"

namespace checks::vectors {

namespace smem = memlane::smem;
using Manager = smem::SharedMemoryManager<>;

inline constexpr int kSide = 32;

/// A thread for each row. The values go in as vectors and out as elements, and then the other way.
template <typename Layout, typename Vector>
__global__ void pass_through(float* values) {
  constexpr int kElements = sizeof(Vector) / sizeof(float);
  Manager manager;
  const auto first = manager.tile<float, Layout>();
  const auto second = manager.tile<float, Layout>();
  const int row = threadIdx.x;
  auto* const vectors = reinterpret_cast<Vector*>(values + row * kSide);
  for (int at = 0; at != kSide / kElements; ++at) first.store(row, at * kElements, vectors[at]);
  __syncthreads();
  for (int column = 0; column != kSide; ++column) second(row, column) = first(column, row);
  __syncthreads();
  for (int at = 0; at != kSide / kElements; ++at) {
    vectors[at] = second.template load<Vector>(row, at * kElements);
  }
}

template <typename Layout, typename Vector>
void check_layout(const std::string& name) {
  using Tile = Manager::Tile<float, Layout>;
  std::vector<float> values(kSide * kSide);
  std::iota(values.begin(), values.end(), 1.0F);
  std::vector<float> transposed(values.size());
  for (int at = 0; at != kSide * kSide; ++at) {
    transposed[at] = values[at % kSide * kSide + at / kSide];
  }
  const DeviceArray<float> array(values);
  const smem::Launcher launch(pass_through<Layout, Vector>, Manager::bytes_for<Tile, Tile>());
  launch(1, kSide, {}, array.data());
  expect(array.to_host() == transposed,
         std::to_string(sizeof(Vector)) + "-byte vectors match the elements of " + name);
}

inline void check() {
  check_layout<smem::Padded<kSide, kSide, 2>, float2>("a padded tile");
  check_layout<smem::Swizzled<kSide, kSide, 64>, float4>("a swizzled tile");
}

}  // namespace checks::vectors
