// The value that a pattern fill repeats.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

#include <memlane/export.hpp>

namespace memlane {

/// A value of 1, 2, 4, 8 or 16 bytes.
class MEMLANE_API Pattern {
 public:
  static constexpr std::size_t kMaxBytes = 16;

  /// The bytes of `value`, such as `1.0f` or `std::array<int, 4>{...}`. A span is refused, because
  /// its own bytes are not its elements.
  template <typename T>
  requires(std::is_trivially_copyable_v<T>&& std::has_single_bit(sizeof(T)) &&
           sizeof(T) <= kMaxBytes && !requires { typename T::element_type; })
      Pattern(const T& value)
  noexcept  // NOLINT(google-explicit-constructor)
      : size_(sizeof(T)) {
    std::memcpy(bytes_.data(), &value, sizeof(T));
  }

  /// For a size known only at run time. Throws `std::invalid_argument` for any other than those.
  [[nodiscard]] static Pattern from_bytes(std::span<const std::byte> bytes);

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return {bytes_.data(), size_}; }

 private:
  std::array<std::byte, kMaxBytes> bytes_{};
  std::size_t size_;
};

}  // namespace memlane
