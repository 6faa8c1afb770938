#include "safetensors/dtypes.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>

#include <memlane/safetensors.hpp>

#include "base/message.hpp"
#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

/// Of those that share an `ElementType`, the first is what it saves as.
constexpr auto kDTypes = std::to_array<DType>({
    {"BF16", 16, ElementType::bfloat16},
    {"F16", 16, ElementType::float16},
    {"F32", 32, ElementType::float32},
    {"F64", 64, ElementType::float64},
    {"F8_E4M3", 8, ElementType::float8_e4m3},
    {"F8_E5M2", 8, ElementType::float8_e5m2},
    {"F8_E4M3FNUZ", 8, ElementType::float8_e4m3fnuz},
    {"F8_E5M2FNUZ", 8, ElementType::float8_e5m2fnuz},
    {"F8_E8M0", 8, ElementType::float8_e8m0fnu},
    {"C64", 64, ElementType::complex64},
    {"BOOL", 8, ElementType::boolean},
    {"I8", 8, ElementType::int8},
    {"I16", 16, ElementType::int16},
    {"I32", 32, ElementType::int32},
    {"I64", 64, ElementType::int64},
    {"U8", 8, ElementType::uint8},
    {"U16", 16, ElementType::uint16},
    {"U32", 32, ElementType::uint32},
    {"U64", 64, ElementType::uint64},
    {"F4", 4, ElementType::float4_e2m1fn_x2},
    {"F6_E2M3", 6, ElementType::uint8},
    {"F6_E3M2", 6, ElementType::uint8},
});

}  // namespace

const DType* find_dtype(std::string_view name) noexcept {
  const auto found = std::ranges::find(kDTypes, name, &DType::name);
  return found == kDTypes.end() ? nullptr : &*found;
}

const DType* find_dtype(ElementType type) noexcept {
  const auto found = std::ranges::find(kDTypes, type, &DType::type);
  return found == kDTypes.end() ? nullptr : &*found;
}

std::string find_fault(std::string_view name, std::string_view dtype,
                       std::span<const std::size_t> shape, std::size_t bytes) {
  if (has_control_character(name)) return "has a control character in its name";
  if (name == kMetadataKey) return "has the name that the format keeps for metadata";
  const DType* known = find_dtype(dtype);
  if (known == nullptr) return "has the unknown dtype " + show_text(dtype);
  if (shape.size() > kMostAxes) return "has more than " + std::to_string(kMostAxes) + " axes";

  // Even with no elements, the strides must not wrap.
  auto bits = static_cast<std::int64_t>(known->bits);
  for (const std::size_t extent : shape) {
    if (extent != 0 && __builtin_mul_overflow(bits, extent, &bits)) {
      return "is " + show_form(dtype, shape) + ", whose size overflows";
    }
  }
  if (std::ranges::count(shape, 0) != 0) bits = 0;
  if (bits % CHAR_BIT != 0) return "is " + show_form(dtype, shape) + ", which is not whole bytes";
  const auto needed = static_cast<std::size_t>(bits / CHAR_BIT);
  if (needed == bytes) return {};
  return "is " + show_form(dtype, shape) + ", which takes " + detail::count_bytes(needed) +
         ", but has " + detail::count_bytes(bytes);
}

TensorForm loaded_form(const TensorInfo& tensor) {
  const DType* dtype = find_dtype(tensor.dtype);
  if (dtype == nullptr) throw FormatError("the dtype " + show_text(tensor.dtype) + " is unknown");
  TensorForm form{dtype->type, tensor.shape};
  if (dtype->bits >= CHAR_BIT) return form;
  if (form.shape.empty() || form.shape.back() * dtype->bits % CHAR_BIT != 0) {
    return {ElementType::uint8, {tensor.size_bytes}};
  }
  form.shape.back() = form.shape.back() * dtype->bits / CHAR_BIT;
  return form;
}

}  // namespace memlane::safetensors
