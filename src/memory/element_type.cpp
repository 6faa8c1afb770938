#include <memlane/element_type.hpp>

#include <array>
#include <ostream>
#include <stdexcept>

namespace memlane {
namespace {

struct Traits {
  const char* name;
  std::size_t size;
};

/// In the order of the enumeration.
constexpr auto kTraits = std::to_array<Traits>({
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float8_e4m3", 1},
    {"float8_e5m2", 1},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1},
    {"float4_e2m1fn_x2", 1},
});
static_assert(kTraits.size() == static_cast<std::size_t>(ElementType::float4_e2m1fn_x2) + 1);

}  // namespace

std::size_t element_size(ElementType type) {
  const auto index = static_cast<std::size_t>(type);
  if (index < kTraits.size()) return kTraits[index].size;
  throw std::invalid_argument("unknown element type " + std::to_string(static_cast<int>(type)));
}

std::string to_string(ElementType type) {
  const auto index = static_cast<std::size_t>(type);
  return index < kTraits.size() ? kTraits[index].name : "unknown";
}

std::ostream& operator<<(std::ostream& out, ElementType type) { return out << to_string(type); }

}  // namespace memlane
