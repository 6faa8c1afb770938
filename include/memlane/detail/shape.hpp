// How tensors take their extents and indices, and the checks that all tensors share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include <memlane/device_memory.hpp>
#include <memlane/element_type.hpp>
#include <memlane/export.hpp>

namespace memlane::detail {

using ShapeSpan = std::span<const std::size_t>;

[[noreturn]] MEMLANE_API void throw_negative_extent(std::int64_t extent);
[[noreturn]] MEMLANE_API void throw_negative_index(std::int64_t index);

template <Integer T>
[[nodiscard]] std::size_t to_extent(T extent) {
  if constexpr (std::is_signed_v<T>) {
    if (extent < 0) throw_negative_extent(extent);
  }
  return static_cast<std::size_t>(extent);
}

template <Integer T>
[[nodiscard]] std::size_t to_index(T index) {
  if constexpr (std::is_signed_v<T>) {
    if (index < 0) throw_negative_index(index);
  }
  return static_cast<std::size_t>(index);
}

/// A shape as an argument: `{rows, columns}` in any mix of integer types, or an array.
template <std::size_t Rank>
struct Extents {
  // NOLINTBEGIN(google-explicit-constructor)
  template <Integer... T>
  requires(sizeof...(T) == Rank) Extents(T... extents) : values{to_extent(extents)...} {}

  template <Integer T>
  Extents(const std::array<T, Rank>& extents) {
    for (std::size_t axis = 0; axis != Rank; ++axis) values[axis] = to_extent(extents[axis]);
  }
  // NOLINTEND(google-explicit-constructor)

  std::array<std::size_t, Rank> values{};
};

/// The same for a rank that is known at run time, so a vector or a span serves too.
struct AnyExtents {
  // NOLINTBEGIN(google-explicit-constructor)
  template <Integer... T>
  AnyExtents(T... extents) : values{to_extent(extents)...} {}

  template <HostElements Sequence>
  AnyExtents(const Sequence& extents) {
    for (const auto extent : extents) values.push_back(to_extent(extent));
  }
  // NOLINTEND(google-explicit-constructor)

  std::vector<std::size_t> values;
};

struct ElementLayout {
  std::size_t size;
  std::size_t alignment;
};

/// Throws `std::invalid_argument` if the size in bytes would wrap.
[[nodiscard]] MEMLANE_API DeviceMemory allocate_elements(ShapeSpan shape, ElementLayout element,
                                                         const Device& device,
                                                         BufferOptions options);

/// Takes `memory` if its size and address suit the shape; else throws and leaves it alone.
[[nodiscard]] MEMLANE_API DeviceMemory adopt_elements(ShapeSpan shape, ElementLayout element,
                                                      DeviceMemory& memory);

/// The row-major position of an element. Throws unless it exists and the host may touch it.
[[nodiscard]] MEMLANE_API std::size_t host_position(const DeviceMemory& memory, ShapeSpan shape,
                                                    ShapeSpan indices);

/// Throws `std::out_of_range` for an axis that the shape lacks.
[[nodiscard]] MEMLANE_API std::size_t checked_extent(ShapeSpan shape, std::size_t axis);

/// Such as "Tensor('x', [2, 3], 24 bytes on cpu)".
[[nodiscard]] MEMLANE_API std::string tensor_to_string(const DeviceMemory& memory, ShapeSpan shape);

}  // namespace memlane::detail
