// What the adaptors need of a pool beyond its own interface.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <limits>
#include <new>
#include <stdexcept>
#include <string>

#include <memlane/device.hpp>
#include <memlane/pool.hpp>
#include <memlane/stream.hpp>

namespace memlane::detail {

[[noreturn]] inline void refuse_pool(const Pool& pool, const char* adaptor, const char* user) {
  throw std::invalid_argument(std::string(adaptor) + ": " + user + " cannot touch " +
                              to_string(pool.kind()) + " memory of " + to_string(pool.device()));
}

inline void require_host_access(const Pool& pool, const char* adaptor) {
  if (!pool.device().is_host_accessible(pool.kind())) refuse_pool(pool, adaptor, "the host");
}

inline void require_device_access(const Pool& pool, const char* adaptor) {
  if (!pool.device().is_device_accessible(pool.kind())) refuse_pool(pool, adaptor, "a GPU");
}

template <typename T>
[[nodiscard]] T* allocate_array(const Pool& pool, std::size_t count, const Stream& stream) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): containers allocate arrays of pointers too.
  constexpr std::size_t kSize = sizeof(T);
  if (count > std::numeric_limits<std::size_t>::max() / kSize) throw std::bad_array_new_length();
  return static_cast<T*>(
      pool.allocate(count * kSize, stream, std::max(alignof(T), kDefaultAlignment)));
}

/// Other libraries free from destructors, so a failure goes to standard error.
inline void deallocate_or_report(const Pool& pool, void* pointer, const Stream& stream,
                                 const char* adaptor) noexcept {
  try {
    pool.deallocate(pointer, stream);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "memlane: %s: %s\n", adaptor, error.what());
  }
}

}  // namespace memlane::detail
