// Runs on the host, and compiles the same for the device.
#include <memlane/smem/mdspan.hpp>

#include "kernel.cuh"

template <typename Layout>
__host__ __device__ bool agrees(void* memory) {
  const Tile<float, Layout> tile(memory);
  const auto view = to_mdspan(tile);
  bool same = view.extent(0) == Layout::rows && view.extent(1) == Layout::columns &&
              view.mapping().required_span_size() * sizeof(float) == tile.storage_bytes;
  for (int row = 0; row < Layout::rows; ++row) {
    for (int column = 0; column < Layout::columns; ++column) {
      same = same && &view(row, column) == &tile(row, column);
    }
  }
  return same && view.is_unique();
}

__global__ void on_device(bool* same) {
  *same = agrees<Swizzled<9, 40, 64>>(SharedMemoryManager<>().base());
}

int main() {
  alignas(1024) static float memory[2048];
  const auto padded = to_mdspan(Tile<float, Padded<5, 6, 2>>(memory));
  return agrees<Swizzled<9, 40, 64>>(memory) && agrees<ColumnMajor<5, 6>>(memory) &&
                 agrees<Padded<5, 6, 2>>(memory) && padded.stride(0) == 8 && !padded.is_exhaustive()
             ? 0
             : 1;
}
