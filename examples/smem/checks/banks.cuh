// Launches one shared load or store for each pattern, and prints what the bank model expects of it.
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

/// For one warp. The access is volatile and wholly used, so it stays one instruction. It is the
/// only one in the kernel: what the memory holds does not matter.
template <int Bytes, bool IsStore>
__global__ void access_once(const __grid_constant__ LaneOffsets offsets, uint4* results) {
  Manager manager;
  const auto words = manager.take<Words>();
  const int offset = offsets.of[threadIdx.x];
  if (offset < 0) return;

  const unsigned address = __cvta_generic_to_shared(words.data()) + offset;
  uint4 got{threadIdx.x, 1, 2, 3};
  if constexpr (IsStore && Bytes == 4) {
    asm volatile("st.volatile.shared.u32 [%0], %1;" ::"r"(address), "r"(got.x) : "memory");
  } else if constexpr (IsStore && Bytes == 8) {
    asm volatile("st.volatile.shared.v2.u32 [%0], {%1, %2};" ::"r"(address), "r"(got.x), "r"(got.y)
                 : "memory");
  } else if constexpr (IsStore) {
    asm volatile("st.volatile.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(got.x),
                 "r"(got.y), "r"(got.z), "r"(got.w)
                 : "memory");
  } else if constexpr (Bytes == 4) {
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

template <bool IsStore>
auto kernel_for(int bytes) {
  if (bytes == 4) return access_once<4, IsStore>;
  return bytes == 8 ? access_once<8, IsStore> : access_once<16, IsStore>;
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
  const auto kernel = (access.is_store ? kernel_for<true> : kernel_for<false>)(access.bytes);
  const DeviceArray<uint4> results(smem::kWarpLanes);
  const smem::Launcher launch(kernel, Manager::bytes_for<Words>());
  launch(1, smem::kWarpLanes, {}, offsets, results.data());
  require(cudaDeviceSynchronize(), name);
  std::printf("%d\t%2d-byte %s %s\n", passes, access.bytes, access.is_store ? "store" : "load ",
              name);
}

using Row = smem::RowMajor<1, 256>;
using Square = smem::RowMajor<32, 32>;

inline void run_rows_and_columns(int bytes, bool is_store) {
  const auto as_asked = [&](const smem::WarpAccess& access) {
    return is_store ? smem::as_store(access) : access;
  };
  const smem::WarpAccess column = as_asked(smem::down_column(bytes));
  run_pattern<Row>("along a row", as_asked(smem::along_row(bytes, bytes / 4)));
  run_pattern<Row>("along a row, with gaps", as_asked(smem::along_row(bytes, bytes / 2)));
  run_pattern<Square>("down a pitch of 128", column);
  run_pattern<smem::Padded<32, 32, 4>>("down a pitch of 144", column);
  run_pattern<smem::RowMajor<32, 16>>("down a pitch of 64", column);
  run_pattern<smem::Swizzled<32, 8, 32>>("down a 32-byte swizzle", column);
  run_pattern<smem::Swizzled<32, 16, 64>>("down a 64-byte swizzle", column);
  run_pattern<smem::Swizzled<32, 32, 128>>("down a 128-byte swizzle", column);
  if (bytes == 4) run_pattern<smem::Padded<32, 32, 1>>("down a pitch of 132", column);
  if (bytes == 8) run_pattern<smem::Padded<32, 32, 2>>("down a pitch of 136", column);
}

/// Lanes that share an address or take no part, which decides whether a wide load merges its
/// groups.
inline void run_shared_and_idle(int bytes, bool is_store) {
  using smem::At;
  // A place counts accesses along the rows of `Square`. A negative one leaves the lane out.
  const auto run_places = [&](const char* name, int (*place_of)(int lane)) {
    const smem::WarpAccess access = smem::warp_access(bytes, [&](int lane) {
      const int element = place_of(lane) * bytes / 4;
      return element < 0 ? At{} : At{element / 32, element % 32};
    });
    run_pattern<Square>(name, is_store ? smem::as_store(access) : access);
  };
  run_places("one address for all", [](int) { return 0; });
  run_places("one address for each pair", [](int lane) { return lane / 2; });
  run_places("one address for each eight", [](int lane) { return lane / 8; });
  run_places("two addresses in turn", [](int lane) { return lane % 2; });
  run_places("four addresses in turn", [](int lane) { return lane % 4; });
  run_places("pairs, with gaps", [](int lane) { return lane / 2 * 2; });
  run_places("pairs, but for the last lane", [](int lane) { return lane == 31 ? 0 : lane / 2; });
  run_places("pairs of lanes 1 and 2, 3 and 4...", [](int lane) { return (lane + 1) / 2; });
  run_places("odd lanes", [](int lane) { return lane % 2 == 1 ? lane / 2 : -1; });
  run_places("two lanes of each four",
             [](int lane) { return lane % 4 < 2 ? lane / 4 * 2 + lane % 2 : -1; });
  run_places("every third lane", [](int lane) { return lane % 3 == 0 ? lane / 3 : -1; });
  run_places("the first and the last lane", [](int lane) { return lane % 31 == 0 ? lane : -1; });

  const smem::WarpAccess five = smem::warp_access(bytes, [](int lane) {
    return lane < 5 ? At{lane, 0} : At{};
  });
  run_pattern<Square>("down a pitch of 128, five lanes", is_store ? smem::as_store(five) : five);
}

inline void run() {
  for (const bool is_store : {false, true}) {
    for (const int bytes : {4, 8, 16}) {
      run_rows_and_columns(bytes, is_store);
      run_shared_and_idle(bytes, is_store);
    }
  }
}

}  // namespace checks::banks
