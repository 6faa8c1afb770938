// What differs between host code, device code and NVRTC, which has no standard headers.
#pragma once

#ifndef __CUDACC_RTC__
#include <cstdio>
#include <stdexcept>
#endif

#ifdef __CUDACC__
#define MEMLANE_SMEM_FUNCTION __host__ __device__ __forceinline__
/// For what is too long to inline, and mostly runs in the compiler.
#define MEMLANE_SMEM_CONSTEXPR __host__ __device__ constexpr
#else
#define MEMLANE_SMEM_FUNCTION inline
#define MEMLANE_SMEM_CONSTEXPR constexpr
#endif

// Checked and unchecked files may be linked together, because their names differ.
#if defined(MEMLANE_SMEM_CHECKED) && MEMLANE_SMEM_CHECKED
#define MEMLANE_SMEM_MODE checked
#define MEMLANE_SMEM_IS_CHECKED true
#else
#define MEMLANE_SMEM_MODE unchecked
#define MEMLANE_SMEM_IS_CHECKED false
#endif

namespace memlane::smem {

using Size = decltype(sizeof(0));

inline namespace MEMLANE_SMEM_MODE {
/// Whether indices, and allocations on the device, are checked: `-DMEMLANE_SMEM_CHECKED=1`.
inline constexpr bool kChecked = MEMLANE_SMEM_IS_CHECKED;
}  // namespace MEMLANE_SMEM_MODE
#undef MEMLANE_SMEM_IS_CHECKED

namespace detail {

template <typename First, typename Second>
inline constexpr bool kIsSame = false;
template <typename Both>
inline constexpr bool kIsSame<Both, Both> = true;

MEMLANE_SMEM_CONSTEXPR Size larger(Size first, Size second) {
  return first > second ? first : second;
}

MEMLANE_SMEM_CONSTEXPR Size round_up(Size value, Size multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

MEMLANE_SMEM_CONSTEXPR bool is_power_of_two(Size value) {
  return value != 0 && (value & (value - 1)) == 0;
}

/// Prints and traps on the device, and throws `std::out_of_range` on the host. `format` takes two
/// `%lld`.
MEMLANE_SMEM_FUNCTION void fail(const char* format, long long first, long long second) {
#if defined(__CUDA_ARCH__) || defined(__CUDACC_RTC__)
  printf(format, first, second);
  __trap();
#else
  char text[160];
  const int length = std::snprintf(text, sizeof(text), format, first, second);
  text[length - 1] = '\0';  // The line's end.
  throw std::out_of_range(text);
#endif
}

}  // namespace detail
}  // namespace memlane::smem
