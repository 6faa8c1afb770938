// The value that a pattern fill repeats.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

#include <memlane/export.hpp>

namespace memlane {

namespace detail {

inline constexpr std::size_t kMaxPatternBytes = 16;

/// A span or a string view is refused, because its own bytes are not its elements.
template <typename T>
concept PatternValue = std::is_trivially_copyable_v<T> && !std::ranges::enable_view<T> &&
                       (kMaxPatternBytes % sizeof(T) == 0);

}  // namespace detail

/// A value of 1, 2, 4, 8 or 16 bytes.
class MEMLANE_API Pattern {
 public:
  /// The bytes of `value`, such as `1.0f` or `std::array<int, 4>{...}`.
  template <detail::PatternValue T>
  Pattern(const T& value) noexcept : size_(sizeof(T)) {  // NOLINT(google-explicit-constructor)
    std::memcpy(bytes_.data(), &value, sizeof(T));
  }

  /// For a size known only at run time. Throws `std::invalid_argument` for any other than those.
  [[nodiscard]] static Pattern from_bytes(std::span<const std::byte> bytes);

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return {bytes_.data(), size_}; }

 private:
  std::array<std::byte, detail::kMaxPatternBytes> bytes_{};
  std::size_t size_;
};

}  // namespace memlane
