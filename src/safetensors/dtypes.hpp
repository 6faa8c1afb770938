// The format's element types, and the rules for a tensor that reading and writing share.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include <memlane/element_type.hpp>

namespace memlane::safetensors {

/// NumPy's limit too.
inline constexpr std::size_t kMostAxes = 64;
/// The one key of a header that is not a tensor's name.
inline constexpr std::string_view kMetadataKey = "__metadata__";

struct DType {
  std::string_view name;
  std::size_t bits;
  /// What holds it in memory.
  ElementType type;
};

/// Each is null if the format has no such type.
[[nodiscard]] const DType* find_dtype(std::string_view name) noexcept;
[[nodiscard]] const DType* find_dtype(ElementType type) noexcept;

/// Why no tensor of this name, dtype and shape can have `bytes`, as the rest of a sentence that
/// starts with the tensor. Empty if one can.
[[nodiscard]] std::string find_fault(std::string_view name, std::string_view dtype,
                                     std::span<const std::size_t> shape, std::size_t bytes);

}  // namespace memlane::safetensors
