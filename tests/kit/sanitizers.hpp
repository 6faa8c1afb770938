// Which sanitizer the tests are built with. g++ says so with macros, and clang with features.
#pragma once

#ifdef __has_feature
#define MEMLANE_HAS_FEATURE(name) __has_feature(name)
#else
#define MEMLANE_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || MEMLANE_HAS_FEATURE(address_sanitizer)
#define MEMLANE_UNDER_ASAN 1
#else
#define MEMLANE_UNDER_ASAN 0
#endif

namespace memlane::testing {

inline constexpr bool kUnderAsan = MEMLANE_UNDER_ASAN == 1;
#if defined(__SANITIZE_THREAD__) || MEMLANE_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kUnderTsan = true;
#else
inline constexpr bool kUnderTsan = false;
#endif

}  // namespace memlane::testing
