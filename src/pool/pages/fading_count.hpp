#pragma once

#include <algorithm>
#include <cstdint>

namespace memlane::detail {

/// Counts events on a clock of the caller's, and halves every `kHalfLife` ticks.
template <std::uint32_t kHalfLife>
class FadingCount {
 public:
  /// What one event counts for while it is new.
  static constexpr std::uint32_t kOne = 16;

  [[nodiscard]] std::uint32_t at(std::uint32_t now) const noexcept {
    return value_ >> std::min(now / kHalfLife - halved_at_, 31U);
  }

  /// At most once for each value of `now`, which bounds the count.
  void add(std::uint32_t now) noexcept {
    value_ = at(now) + kOne;
    halved_at_ = now / kHalfLife;
  }

 private:
  std::uint32_t value_ = 0;
  std::uint32_t halved_at_ = 0;
};

}  // namespace memlane::detail
