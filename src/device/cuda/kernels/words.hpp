// How the kernels touch memory. Like the work of each kernel's threads, this also compiles for the
// host, where tests run it under the sanitizers.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define MEMLANE_THREAD_CODE __device__ __forceinline__
#define MEMLANE_UNROLL _Pragma("unroll")
#define MEMLANE_KEEP_LOOP _Pragma("unroll 1")
#else
#define MEMLANE_THREAD_CODE inline
#define MEMLANE_UNROLL
#define MEMLANE_KEEP_LOOP
#endif

namespace memlane::detail::cuda {

inline constexpr std::uint32_t kBlockThreads = 256;
/// A copying thread loads this many words before it stores any, which hides the memory's latency.
inline constexpr std::uint32_t kWordsInFlight = 4;
inline constexpr std::uint32_t kCopyBlockWords = kBlockThreads * kWordsInFlight;

/// The most that a thread moves with one instruction.
struct alignas(16) Word {
  std::uint64_t low;
  std::uint64_t high;
};
inline constexpr std::uint32_t kWordBytes = sizeof(Word);

/// The address is aligned for `T`.
template <typename T>
MEMLANE_THREAD_CODE T& memory_at(std::uintptr_t address) {
  return *reinterpret_cast<T*>(address);
}

}  // namespace memlane::detail::cuda
