#pragma once

#include <cstddef>
#include <optional>

namespace memlane::detail {

/// PyTorch or CuPy, as the pool sees it. Each has exclusive streams of its own.
class Framework {
 public:
  /// The most that the pool may reserve for one of its requests, if it has a bound of its own.
  /// `pool_live` is everyone's live bytes. The pool's lock is held.
  [[nodiscard]] virtual std::optional<std::size_t> limit(std::size_t pool_live) const noexcept = 0;

 protected:
  ~Framework() = default;
};

}  // namespace memlane::detail
