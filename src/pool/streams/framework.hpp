#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace memlane::detail {

/// PyTorch or CuPy, as the pool sees it. Each has exclusive streams of its own.
class Framework {
 public:
  /// Its blocks and segments, as the pool counts them. The pool's lock may be held.
  [[nodiscard]] virtual std::size_t live_bytes() const noexcept = 0;
  [[nodiscard]] bool has_quota() const noexcept {
    return quota.load(std::memory_order_relaxed) != SIZE_MAX;
  }

  /// The most that its own blocks may take.
  std::atomic<std::size_t> quota{SIZE_MAX};

 protected:
  ~Framework() = default;
};

}  // namespace memlane::detail
