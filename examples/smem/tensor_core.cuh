// The instructions that feed and drive the tensor cores from sm_80 on.
#pragma once

namespace tensor_core {

/// The upper half of a float. It spares the examples the slow `<cuda_bf16.h>`.
struct Bfloat16 {
  unsigned short bits;
};

/// Starts to copy 16 bytes from global to shared memory.
__device__ __forceinline__ void start_copy(void* to, const void* from) {
  const unsigned address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address),
               "l"(__cvta_generic_to_global(from))
               : "memory");
}

__device__ __forceinline__ void close_copy_group() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Until all but this thread's latest `Pending` groups have arrived.
template <int Pending>
__device__ __forceinline__ void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Four 8 by 8 matrices. Lane i names row i % 8 of matrix i / 8.
__device__ __forceinline__ void load_matrices(unsigned (&matrices)[4], const void* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(address)
               : "memory");
}

/// Adds a 16 by 16 times a 16 by 8 matrix. Lane i holds two sums from (i / 4, i % 4 * 2) on, and
/// the two that lie eight rows below.
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&a)[4],
                                             unsigned b_first, unsigned b_second) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_first), "r"(b_second));
}

}  // namespace tensor_core
