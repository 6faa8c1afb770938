// The memory that a manager or a plan carves: a kernel's dynamic shared memory, or a host buffer.
#pragma once

#include <memlane/smem/compiler.hpp>

namespace memlane::smem::detail {

#if defined(__CUDA_ARCH__) || defined(__CUDACC_RTC__)
/// In the shared window, where the hardware checks alignment and applies swizzles.
using Address = unsigned;
inline constexpr bool kOnDevice = true;
#else
using Address = Size;
inline constexpr bool kOnDevice = false;
#endif

/// Declaring dynamic memory aligned to this costs a kernel next to nothing.
inline constexpr Size kFreeAlignment = 16;
inline constexpr Size kLargestBaseAlignment = 1024;

#ifdef __CUDACC__
// All of these symbols are one address. One that is used pads the static memory of every kernel in
// its file to its alignment, so the stricter ones are named only by those who ask for them.
template <Size Alignment>
__device__ __forceinline__ char* dynamic_memory() {
  static_assert(Alignment <= kLargestBaseAlignment, "dynamic memory is aligned to at most 1024");
  if constexpr (Alignment <= kFreeAlignment) {
    extern __shared__ __align__(16) char memlane_shared_16[];
    return memlane_shared_16;
  } else if constexpr (Alignment <= 128) {
    extern __shared__ __align__(128) char memlane_shared_128[];
    return memlane_shared_128;
  } else {
    extern __shared__ __align__(1024) char memlane_shared_1024[];
    return memlane_shared_1024;
  }
}

/// What the kernel was launched with.
__device__ __forceinline__ unsigned dynamic_bytes() {
  unsigned bytes = 0;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}
#endif

MEMLANE_SMEM_FUNCTION Address address_of(const void* pointer) {
#if defined(__CUDA_ARCH__) || defined(__CUDACC_RTC__)
  return static_cast<Address>(__cvta_generic_to_shared(pointer));
#else
  return reinterpret_cast<Address>(pointer);
#endif
}

/// Checked in every build on the host, where it costs nothing that matters.
template <bool Checked>
MEMLANE_SMEM_FUNCTION void check_base([[maybe_unused]] const void* base,
                                      [[maybe_unused]] Size alignment) {
  if constexpr (Checked || !kOnDevice) {
    if (const Size excess = address_of(base) % alignment; excess != 0) {
      fail("memlane::smem: the base is %lld bytes past a multiple of its alignment, %lld\n",
           static_cast<long long>(excess), static_cast<long long>(alignment));
    }
  }
}

template <bool Checked>
MEMLANE_SMEM_FUNCTION void check_room([[maybe_unused]] Size needed,
                                      [[maybe_unused]] Size capacity) {
  if constexpr (Checked || !kOnDevice) {
    if (needed > capacity) {
      fail("memlane::smem: %lld bytes of shared memory are needed, and there are %lld\n",
           static_cast<long long>(needed), static_cast<long long>(capacity));
    }
  }
}

}  // namespace memlane::smem::detail
