// Checks that a swizzled layout finds each element where TMA put it.
#pragma once

#include <memlane/smem.hpp>

#include "../tensor_map.cuh"
#include "../tma.cuh"
#include "device_array.cuh"

namespace checks::swizzles {

namespace smem = memlane::smem;
using Manager = smem::SharedMemoryManager<>;

inline constexpr int kStages = 3;
/// No multiple of the swizzle's eight rows, so that panels and stages need padding.
inline constexpr int kRows = 21;

/// Two whole panels, and half of a third.
template <int WidthBytes>
using Layout = smem::Swizzled<kRows, WidthBytes * 5 / 2 / sizeof(float), WidthBytes>;

/// Loads a matrix as one tile below another, and writes it out again by index.
template <typename TileLayout>
__global__ void read_back(const __grid_constant__ CUtensorMap matrix, float* output) {
  constexpr int kColumns = TileLayout::columns;
  constexpr int kPanelColumns = TileLayout::template panel_columns<float>();
  constexpr int kElements = kStages * kRows * kColumns;
  __shared__ tma::Barrier arrival;  // Static, so the dynamic memory starts off the period.
  Manager manager;
  const auto tiles = manager.tile_array<float, TileLayout, kStages>();

  if (threadIdx.x == 0) tma::initialize(arrival);
  __syncthreads();
  if (threadIdx.x == 0) {
    tma::arrive_and_expect(arrival, kStages * TileLayout::template payload_bytes<float>());
    for (int stage = 0; stage != kStages; ++stage) {
      for (int column = 0; column < kColumns; column += kPanelColumns) {
        tma::start_load(&tiles[stage](0, column), matrix, stage * kRows, column, arrival);
      }
    }
  }
  tma::wait(arrival, 0);
  for (int at = threadIdx.x; at < kElements; at += blockDim.x) {
    output[at] = tiles[at / kColumns / kRows](at / kColumns % kRows, at % kColumns);
  }
}

template <int WidthBytes>
void check_mode() {
  using TileLayout = Layout<WidthBytes>;
  std::vector<float> values(kStages * kRows * TileLayout::columns);
  // Distinct across modes too, so that nothing left by an earlier kernel can pass.
  for (size_t at = 0; at != values.size(); ++at) values[at] = WidthBytes * 10000.0F + at;
  const DeviceArray<float> matrix(values), output(values.size());

  const smem::Launcher launch(read_back<TileLayout>,
                              Manager::bytes_for<Manager::TileArray<float, TileLayout, kStages>>());
  launch(1, 128, {},
         tma::tensor_map<TileLayout>(matrix.data(), kStages * kRows, TileLayout::columns),
         output.data());
  expect(output.to_host() == values,
         "TMA's " + std::to_string(WidthBytes) + "-byte swizzle matches the layout in every stage");
}

inline void check() {
  check_mode<32>();
  check_mode<64>();
  check_mode<128>();
}

}  // namespace checks::swizzles
