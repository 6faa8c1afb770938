#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace memlane::detail {

/// How much a pool reserves before it moves pages instead: a little over peak live, and a little
/// more while moves are frequent.
class Budget {
 public:
  /// With no `fixed_slack`, the slack adapts.
  explicit Budget(std::optional<double> fixed_slack) noexcept;

  void note_live(std::size_t bytes) noexcept;
  /// The pool's own peak. It counts only when it changes, since `forget_above` may have dropped it.
  void note_peak(std::size_t bytes) noexcept;
  /// After a trim, a spike from before it is no reason to grow instead of moving pages.
  void forget_above(std::size_t bytes) noexcept;
  /// What will be live if the request at hand succeeds. Unlike a peak, it is not remembered.
  void expect_live(std::size_t bytes) noexcept { expected_live_ = bytes; }
  /// Both counts are the pool's totals so far.
  void note_activity(std::uint64_t allocations, std::uint64_t page_moves) noexcept;

  [[nodiscard]] std::size_t bytes() const noexcept;

 private:
  bool adapts_;
  double slack_;
  std::size_t peak_live_ = 0;
  std::size_t pool_peak_ = 0;
  std::size_t expected_live_ = 0;
  std::uint64_t allocations_ = 0;
  std::uint64_t page_moves_ = 0;
  double excess_moves_ = 0;
};

}  // namespace memlane::detail
