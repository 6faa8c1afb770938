// The instructions for TMA loads and the barriers that announce them, from sm_90 on.
#pragma once

#include <cuda.h>

// The cluster form costs local memory on sm_120, but it is the only one before CUDA 12.8.
#if CUDA_VERSION >= 12080
#define TMA_DESTINATION "shared::cta"
#else
#define TMA_DESTINATION "shared::cluster"
#endif

namespace tma {

using Barrier = unsigned long long;

/// Long enough for a sanitizer. A load that never arrives traps, and so cannot hang the GPU.
inline constexpr unsigned long long kTimeoutNanoseconds = 10'000'000'000;

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

/// For one arrival in each round. The block must synchronize before other threads wait on it.
__device__ __forceinline__ void initialize(Barrier& barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&barrier)) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// The round then ends once loads have delivered this many bytes.
__device__ __forceinline__ void arrive_and_expect(Barrier& barrier, unsigned bytes) {
  const unsigned address = shared_address(&barrier);
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
               : "memory");
}

/// Starts to load the box whose first element is (row, column).
__device__ __forceinline__ void start_load(void* to, const CUtensorMap& map, int row, int column,
                                           Barrier& barrier) {
  asm volatile("cp.async.bulk.tensor.2d." TMA_DESTINATION
               ".global.tile.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
               "l"(&map), "r"(column), "r"(row), "r"(shared_address(&barrier))
               : "memory");
}

__device__ __forceinline__ bool has_ended(Barrier& barrier, int round) {
  unsigned answer = 0;
  asm volatile(
      "{ .reg .pred ended;\n"
      "  mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
      "  selp.u32 %0, 1, 0, ended; }"
      : "=r"(answer)
      : "r"(shared_address(&barrier)), "r"(round & 1)
      : "memory");
  return answer != 0;
}

__device__ __forceinline__ unsigned long long nanoseconds() {
  unsigned long long now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/// Rounds count from 0.
__device__ __forceinline__ void wait(Barrier& barrier, int round) {
  if (has_ended(barrier, round)) return;
  const unsigned long long deadline = nanoseconds() + kTimeoutNanoseconds;
  while (!has_ended(barrier, round)) {
    if (nanoseconds() > deadline) __trap();
  }
}

}  // namespace tma
