// How each protocol spells the element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include <memlane/element_type.hpp>

#include "interpreter.hpp"

namespace memlane::python {

struct Spelling {
  ElementType type;
  const char* name;
  std::uint8_t dlpack_code;
  /// NumPy's letter for the family, and the buffer protocol's format. Zero and null if none.
  char family;
  const char* format;
  /// The numbers that one element packs.
  std::uint8_t dlpack_lanes = 1;
};

[[nodiscard]] const Spelling& spelling_of(ElementType type) noexcept;

[[nodiscard]] std::optional<ElementType> type_of_dlpack(std::uint8_t code, std::size_t lanes,
                                                        std::size_t bytes);
[[nodiscard]] std::optional<ElementType> type_of_family(char family, std::size_t bytes);
[[nodiscard]] std::optional<ElementType> type_of_format(std::string_view format, std::size_t bytes);

/// An `ElementType`, its name, or the dtype of NumPy, PyTorch, CuPy or JAX.
[[nodiscard]] ElementType to_element_type(nb::handle value);

}  // namespace memlane::python
