#pragma once

#include <atomic>
#include <cstddef>

namespace memlane::detail {

/// Numbers the process's threads from 1, in the order in which they first ask. None is used twice.
[[nodiscard]] inline std::size_t thread_number() noexcept {
  static constinit std::atomic<std::size_t> threads_seen{0};
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::size_t number = 0;
  if (number == 0) [[unlikely]] {
    number = threads_seen.fetch_add(1, std::memory_order_relaxed) + 1;
  }
  return number;
}

}  // namespace memlane::detail
