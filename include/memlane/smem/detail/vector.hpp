// Moves several adjacent elements in one instruction.
#pragma once

#include <memlane/smem/compiler.hpp>
#include <memlane/smem/detail/region.hpp>

#ifndef __CUDACC_RTC__
#include <cstring>
#endif

namespace memlane::smem::detail {

inline constexpr Size kWidestVector = 16;

template <typename Vector, typename T>
MEMLANE_SMEM_CONSTEXPR int elements_in() {
  static_assert(kWidestVector % sizeof(Vector) == 0 && sizeof(Vector) % sizeof(T) == 0,
                "a vector has 1, 2, 4, 8 or 16 bytes, and holds whole elements");
  return static_cast<int>(sizeof(Vector) / sizeof(T));
}

MEMLANE_SMEM_FUNCTION void check_vector_address(const void* first, Size bytes) {
  if (const Size excess = address_of(first) % bytes; excess != 0) {
    fail("memlane::smem: a vector of %lld bytes starts %lld past a multiple of its size\n",
         static_cast<long long>(bytes), static_cast<long long>(excess));
  }
}

/// Aligned to its size even if `Vector` is not.
template <typename Vector>
struct alignas(sizeof(Vector)) Overlay {
  Vector value;
};

// The host copies bytes, since its compiler assumes that objects of different types never overlap.
template <typename Vector>
MEMLANE_SMEM_FUNCTION Vector load_vector(const void* from) {
  Overlay<Vector> whole;
  if constexpr (kOnDevice) {
    whole = *static_cast<const Overlay<Vector>*>(from);
  } else {
    memcpy(static_cast<void*>(&whole), from, sizeof(Vector));
  }
  return whole.value;
}

template <typename Vector>
MEMLANE_SMEM_FUNCTION void store_vector(void* to, const Vector& value) {
#if defined(__CUDA_ARCH__) || defined(__CUDACC_RTC__)
  // Left to itself, nvcc splits some wide stores into words, depending on how the index is spelled.
  const Overlay<Vector> whole{value};
  if constexpr (sizeof(Vector) == 16) {
    const uint4 words = reinterpret_cast<const uint4&>(whole);
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address_of(to)), "r"(words.x),
                 "r"(words.y), "r"(words.z), "r"(words.w)
                 : "memory");
  } else if constexpr (sizeof(Vector) == 8) {
    const uint2 words = reinterpret_cast<const uint2&>(whole);
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address_of(to)), "r"(words.x),
                 "r"(words.y)
                 : "memory");
  } else {
    *static_cast<Overlay<Vector>*>(to) = whole;
  }
#else
  memcpy(to, &value, sizeof(Vector));
#endif
}

}  // namespace memlane::smem::detail
