// What each GPU architecture offers a block, and how many blocks share an SM.
#pragma once

#include <memlane/smem/compiler.hpp>

namespace memlane::smem {

/// All zero for an architecture that is not known.
struct Architecture {
  Size bytes_per_sm = 0;
  /// Static and dynamic together, once the kernel has opted in.
  Size bytes_per_block = 0;
  /// What the driver adds to each block, and the multiple that it rounds the sum up to.
  Size reserved_bytes = 0;
  Size granularity = 0;
  int threads_per_sm = 0;
  int blocks_per_sm = 0;
};

/// `sm` is 90 for sm_90. Capacity does not grow with that number, so nothing is guessed.
MEMLANE_SMEM_CONSTEXPR Architecture architecture(int sm) {
  constexpr Size kKiB = 1024;
  switch (sm) {
    case 70:
    case 72: return {96 * kKiB, 96 * kKiB, 0, 256, 2048, 32};
    case 75: return {64 * kKiB, 64 * kKiB, 0, 256, 1024, 16};
    case 80: return {164 * kKiB, 163 * kKiB, kKiB, 128, 2048, 32};
    case 86:
    case 88: return {100 * kKiB, 99 * kKiB, kKiB, 128, 1536, 16};
    case 87: return {164 * kKiB, 163 * kKiB, kKiB, 128, 1536, 16};
    case 89:
    case 120:
    case 121: return {100 * kKiB, 99 * kKiB, kKiB, 128, 1536, 24};
    case 90:
    case 100:
    case 103: return {228 * kKiB, 227 * kKiB, kKiB, 128, 2048, 32};
    case 101:
    case 110: return {228 * kKiB, 227 * kKiB, kKiB, 128, 1536, 24};
    default: return {};
  }
}

/// What a block needs besides its dynamic memory. A zero sets no bound.
struct BlockNeeds {
  int threads = 0;
  Size static_bytes = 0;
  int registers_per_thread = 0;
};

/// Zero if a block does not fit at all, or the architecture is not known.
MEMLANE_SMEM_CONSTEXPR int blocks_per_sm(int sm, Size dynamic_bytes, BlockNeeds needs = {}) {
  constexpr Size kWarp = 32;
  constexpr Size kThreadsPerBlock = 1024;
  // An SM's registers are in four files, from which a warp takes a multiple of 256.
  constexpr Size kFiles = 4;
  constexpr Size kRegistersPerFile = 16384;
  constexpr Size kRegisterGranularity = 256;

  const Architecture gpu = architecture(sm);
  const Size threads = needs.threads;
  if (gpu.bytes_per_sm == 0 || threads > kThreadsPerBlock || dynamic_bytes > gpu.bytes_per_block ||
      needs.static_bytes > gpu.bytes_per_block - dynamic_bytes) {
    return 0;
  }
  const Size bytes =
      detail::round_up(dynamic_bytes + needs.static_bytes + gpu.reserved_bytes, gpu.granularity);
  const Size warps = (threads + kWarp - 1) / kWarp;
  const Size registers = detail::round_up(needs.registers_per_thread * kWarp, kRegisterGranularity);

  Size blocks = gpu.blocks_per_sm;
  const Size bounds[] = {
      bytes != 0 ? gpu.bytes_per_sm / bytes : blocks,
      warps != 0 ? gpu.threads_per_sm / kWarp / warps : blocks,
      warps != 0 && registers != 0 ? kRegistersPerFile / registers * kFiles / warps : blocks};
  for (const Size bound : bounds) blocks = bound < blocks ? bound : blocks;
  return static_cast<int>(blocks);
}

}  // namespace memlane::smem
