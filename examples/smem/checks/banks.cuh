// Launches one shared load for each pattern, and prints what the bank model expects of it.
#pragma once

#include <memlane/smem.hpp>

#include "device_array.cuh"

namespace checks::banks {

namespace smem = memlane::smem;
using Manager = smem::SharedMemoryManager<>;
using Words = Manager::Array<unsigned, 2048, 1024>;

/// In bytes. A lane with a negative one takes no part.
struct LaneOffsets {
  int of[smem::kWarpLanes];
};

/// For one warp. Its only shared load is volatile and wholly used, so it stays one instruction.
template <int Bytes>
__global__ void load_once(const __grid_constant__ LaneOffsets offsets, uint4* results) {
  Manager manager;
  const auto words = manager.take<Words>();
  for (int at = threadIdx.x; at < words.size(); at += smem::kWarpLanes) words[at] = at;
  const int offset = offsets.of[threadIdx.x];
  __syncthreads();
  if (offset < 0) return;

  const unsigned address = __cvta_generic_to_shared(words.data()) + offset;
  uint4 got{};
  if constexpr (Bytes == 4) {
    asm volatile("ld.volatile.shared.u32 %0, [%1];" : "=r"(got.x) : "r"(address) : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.volatile.shared.v2.u32 {%0, %1}, [%2];"
                 : "=r"(got.x), "=r"(got.y)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(got.x), "=r"(got.y), "=r"(got.z), "=r"(got.w)
                 : "r"(address)
                 : "memory");
  }
  results[threadIdx.x] = got;
}

/// Prints the passes, a tab and the pattern's name.
template <typename Layout>
void run_pattern(const char* name, const smem::WarpAccess& access) {
  static_assert(Layout::template span_bytes<float>() <= Words::storage_bytes);
  const int passes = smem::passes<float, Layout>(access);
  if (passes == smem::kInvalidAccess) throw std::logic_error(std::string(name) + " is invalid");
  LaneOffsets offsets{};
  for (int lane = 0; lane != smem::kWarpLanes; ++lane) {
    const smem::At at = access.lanes[lane];
    offsets.of[lane] = at.row < 0 ? -1 : Layout::template offset_bytes<float>(at.row, at.column);
  }
  const auto kernel = access.bytes == 4   ? load_once<4>
                      : access.bytes == 8 ? load_once<8>
                                          : load_once<16>;
  const DeviceArray<uint4> results(smem::kWarpLanes);
  const smem::Launcher launch(kernel, Manager::bytes_for<Words>());
  launch(1, smem::kWarpLanes, {}, offsets, results.data());
  require(cudaDeviceSynchronize(), name);
  std::printf("%d\t%2d bytes, %s\n", passes, access.bytes, name);
}

inline void run() {
  using Row = smem::RowMajor<1, 256>;
  using Square = smem::RowMajor<32, 32>;
  for (const int bytes : {4, 8, 16}) {
    const int width = bytes / 4;
    const smem::WarpAccess column = smem::down_column(bytes);
    run_pattern<Row>("along a row", smem::along_row(bytes, width));
    run_pattern<Row>("along a row, with gaps", smem::along_row(bytes, 2 * width));
    run_pattern<Square>("down a pitch of 128", column);
    run_pattern<smem::Padded<32, 32, 4>>("down a pitch of 144", column);
    run_pattern<smem::RowMajor<32, 16>>("down a pitch of 64", column);
    run_pattern<smem::Swizzled<32, 8, 32>>("down a 32-byte swizzle", column);
    run_pattern<smem::Swizzled<32, 16, 64>>("down a 64-byte swizzle", column);
    run_pattern<smem::Swizzled<32, 32, 128>>("down a 128-byte swizzle", column);
    run_pattern<Square>("down a pitch of 128, five lanes", smem::warp_access(bytes, [](int lane) {
                          return lane < 5 ? smem::At{lane, 0} : smem::At{};
                        }));
    // The hardware may serve wide loads faster where neighbouring lanes share an address.
    run_pattern<Row>("one address for all", smem::along_row(bytes, 0));
    run_pattern<Row>("one address for each pair", smem::warp_access(bytes, [&](int lane) {
                       return smem::At{0, lane / 2 * width};
                     }));
  }
  run_pattern<smem::Padded<32, 32, 1>>("down a pitch of 132", smem::down_column(4));
  run_pattern<smem::Padded<32, 32, 2>>("down a pitch of 136", smem::down_column(8));
}

}  // namespace checks::banks
