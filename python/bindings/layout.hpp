// Where the elements of an array lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "interpreter.hpp"

namespace memlane::python {

using Sizes = std::vector<std::size_t>;

/// Every extent and stride, the total and the span fit in a `Py_ssize_t`.
struct Layout {
  /// Row-major, with no gaps. Both throw `std::invalid_argument` for sizes that would wrap.
  [[nodiscard]] static Layout packed(std::size_t element_bytes, Sizes shape);
  /// A stride that is negative and matters is refused.
  [[nodiscard]] static Layout strided(std::size_t element_bytes, Sizes shape,
                                      const std::vector<std::int64_t>& strides);

  /// The bytes of the elements alone.
  [[nodiscard]] std::size_t size_bytes() const noexcept;
  /// From the first byte of the first element to the last byte of the last.
  [[nodiscard]] std::size_t span() const noexcept;
  [[nodiscard]] bool is_packed() const noexcept;

  std::size_t element_bytes = 1;
  Sizes shape;
  Sizes strides;  ///< In bytes.
};

/// An integer, or a sequence of them.
[[nodiscard]] Sizes to_shape(nb::handle value);
/// `strides` is in bytes, or None for no gaps.
[[nodiscard]] Layout to_layout(std::size_t element_bytes, nb::handle shape, nb::handle strides);
[[nodiscard]] nb::tuple to_tuple(const Sizes& sizes);

}  // namespace memlane::python
