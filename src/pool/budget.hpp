#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "pool/pages/memory_account.hpp"

namespace memlane::detail {

/// How much a pool reserves before it moves pages instead: a little over peak live, a little more
/// while moves are frequent, and much more once they have proved not to end.
class Budget {
 public:
  /// With no `fixed_slack`, the slack adapts.
  explicit Budget(std::optional<double> fixed_slack) noexcept;

  void note_live(std::size_t bytes) noexcept;
  /// The pool's own peak. It counts only when it changes, since `forget_above` may have dropped it.
  void note_peak(std::size_t bytes) noexcept;
  /// After a trim, neither a spike nor thrashing from before it is a reason to grow.
  void forget_above(std::size_t bytes) noexcept;
  /// What will be live if the request at hand succeeds. Unlike a peak, it is not remembered.
  void expect_live(std::size_t bytes) noexcept { expected_live_ = bytes; }
  /// `allocations` is the pool's total so far, and `is_exclusive` describes the caller's stream. It
  /// may ask the source how much memory is left.
  void note_activity(std::uint64_t allocations, const MemoryAccount& account, bool is_exclusive);

  [[nodiscard]] std::size_t bytes() const noexcept;

 private:
  /// The evidence since the peak was last much lower.
  struct Thrashing {
    std::size_t peak = 0;
    double past_heavy = 0;  // Each counts the requests that moved pages, above a share.
    double past_light = 0;
    bool is_proven = false;
  };

  void watch_for_thrashing(double requests, bool one_moved) noexcept;
  /// `within_reach` is what is reserved or free.
  void loosen(std::size_t within_reach) noexcept;

  bool adapts_;
  double slack_;
  std::size_t peak_live_ = 0;
  std::size_t pool_peak_ = 0;
  std::size_t expected_live_ = 0;
  std::uint64_t allocations_ = 0;
  std::uint64_t page_moves_ = 0;
  double frequent_moves_ = 0;  // Those above a rate.
  Thrashing thrashing_;
  std::size_t loosened_to_ = 0;  // In bytes, so that a larger phase later on starts out tight.
};

}  // namespace memlane::detail
