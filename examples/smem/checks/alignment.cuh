// Checks that the manager aligns real addresses behind static memory, within `bytes_for`.
#pragma once

#include <memlane/smem.hpp>

#include "device_array.cuh"

namespace checks::alignment {

namespace smem = memlane::smem;
using Manager = smem::SharedMemoryManager<>;
using Plain = Manager::Tile<float, smem::RowMajor<3, 5>>;
using Swizzled = Manager::Tile<float, smem::Swizzled<8, 32, 128>>;

struct Findings {
  unsigned base;
  unsigned plain;
  unsigned swizzled;
  unsigned used_bytes;
  bool is_intact;
};

/// For one thread. It writes the ends of everything, which lets a sanitizer see any overrun.
template <int StaticWords>
__global__ void take_tiles(Findings* findings) {
  __shared__ volatile float fixed[StaticWords];
  Manager manager;
  const auto plain = manager.take<Plain>();
  const auto swizzled = manager.take<Swizzled>();

  volatile float* const ends[] = {&fixed[0],    &fixed[StaticWords - 1], &plain(0, 0),
                                  &plain(2, 4), &swizzled(0, 0),         &swizzled(7, 3)};
  float mark = 0;
  for (volatile float* end : ends) *end = ++mark;
  bool is_intact = true;
  mark = 0;
  for (volatile float* end : ends) is_intact &= *end == ++mark;

  const auto address = [](void* at) { return static_cast<unsigned>(__cvta_generic_to_shared(at)); };
  *findings = {address(manager.base()), address(plain.data()), address(swizzled.data()),
               static_cast<unsigned>(manager.offset()), is_intact};
}

template <int StaticWords>
void check_behind() {
  constexpr smem::Size kBytes = Manager::bytes_for<Plain, Swizzled>();
  const DeviceArray<Findings> findings(1);
  const smem::Launcher launch(take_tiles<StaticWords>, kBytes);
  launch(1, 1, {}, findings.data());
  const Findings found = findings.to_host()[0];
  expect(found.plain % 128 == 0 && found.swizzled % 1024 == 0 && found.is_intact &&
             found.swizzled + Swizzled::storage_bytes == found.base + found.used_bytes &&
             found.used_bytes <= kBytes,
         "from address " + std::to_string(found.base) + ", tiles are aligned at " +
             std::to_string(found.plain) + " and " + std::to_string(found.swizzled) + ", in " +
             std::to_string(found.used_bytes) + " of " + std::to_string(kBytes) + " bytes");
}

inline void check() {
  check_behind<3>();
  check_behind<225>();  // The first tile then starts on a multiple of 1024: much padding.
}

}  // namespace checks::alignment
