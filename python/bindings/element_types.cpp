#include "element_types.hpp"

#include "arguments.hpp"
#include "bind.hpp"

namespace memlane::python {
namespace {

/// In the enumeration's order.
constexpr Spelling kSpellings[] = {
    {ElementType::boolean, "boolean", 6, 'b', "?"},
    {ElementType::int8, "int8", 0, 'i', "b"},
    {ElementType::int16, "int16", 0, 'i', "h"},
    {ElementType::int32, "int32", 0, 'i', "i"},
    {ElementType::int64, "int64", 0, 'i', "l"},
    {ElementType::uint8, "uint8", 1, 'u', "B"},
    {ElementType::uint16, "uint16", 1, 'u', "H"},
    {ElementType::uint32, "uint32", 1, 'u', "I"},
    {ElementType::uint64, "uint64", 1, 'u', "L"},
    {ElementType::float8_e4m3, "float8_e4m3", 10, 0, nullptr},
    {ElementType::float8_e5m2, "float8_e5m2", 12, 0, nullptr},
    {ElementType::float16, "float16", 2, 'f', "e"},
    {ElementType::bfloat16, "bfloat16", 4, 0, nullptr},
    {ElementType::float32, "float32", 2, 'f', "f"},
    {ElementType::float64, "float64", 2, 'f', "d"},
    {ElementType::complex64, "complex64", 5, 'c', "Zf"},
    {ElementType::complex128, "complex128", 5, 'c', "Zd"},
    {ElementType::float8_e4m3fnuz, "float8_e4m3fnuz", 11, 0, nullptr},
    {ElementType::float8_e5m2fnuz, "float8_e5m2fnuz", 13, 0, nullptr},
    {ElementType::float8_e8m0fnu, "float8_e8m0fnu", 14, 0, nullptr},
    {ElementType::float4_e2m1fn_x2, "float4_e2m1fn_x2", 17, 0, nullptr, 2},
};
static_assert(sizeof(long) == sizeof(std::int64_t));

template <typename Matches>
std::optional<ElementType> find_type(std::size_t bytes, Matches matches) {
  for (const Spelling& each : kSpellings) {
    if (matches(each) && element_size(each.type) == bytes) return each.type;
  }
  return std::nullopt;
}

std::optional<ElementType> type_named_by(nb::handle value) {
  if (nb::isinstance<ElementType>(value)) return nb::cast<ElementType>(value);
  const nb::object named = find_attribute(value, "__name__");
  const nb::object text =
      checked([&] { return PyObject_Str(named.is_valid() ? named.ptr() : value.ptr()); });
  std::string given;
  if (!nb::try_cast(text, given)) return std::nullopt;
  std::string_view name = given;
  if (name.starts_with("torch.")) name.remove_prefix(std::string_view("torch.").size());
  if (name == "bool" || name == "bool_") return ElementType::boolean;
  // CUDA's e4m3 has no infinities, for which the frameworks add "fn".
  if (name == "float8_e4m3fn") return ElementType::float8_e4m3;
  for (const Spelling& each : kSpellings) {
    if (name == each.name) return each.type;
  }
  return std::nullopt;
}

/// Anything else is not asked for its text, which may fail, or wait for a GPU as a tensor's does.
bool may_name_a_type(nb::handle value) {
  if (nb::isinstance<ElementType>(value) || nb::isinstance<nb::str>(value) || value.is_type()) {
    return true;
  }
  const nb::object bases = value.type().attr("__mro__");
  for (const nb::handle base : bases) {  // NOLINT(readability-use-anyofallof): not a C++ range
    if (nb::object(base.attr("__name__")).equal(nb::str("dtype"))) return true;
  }
  return false;
}

nb::object equals(ElementType self, nb::handle other) {
  const auto type = may_name_a_type(other) ? type_named_by(other) : std::nullopt;
  return type ? nb::object(nb::bool_(*type == self)) : nb::not_implemented();
}

}  // namespace

const Spelling& spelling_of(ElementType type) noexcept {
  return kSpellings[static_cast<std::size_t>(type)];
}

std::optional<ElementType> type_of_dlpack(std::uint8_t code, std::size_t lanes, std::size_t bytes) {
  return find_type(bytes, [&](const Spelling& each) {
    return each.dlpack_code == code && each.dlpack_lanes == lanes;
  });
}

std::optional<ElementType> type_of_family(char family, std::size_t bytes) {
  return find_type(bytes, [&](const Spelling& each) { return family && each.family == family; });
}

std::optional<ElementType> type_of_format(std::string_view format, std::size_t bytes) {
  const auto is_one_of = [](std::string_view letter, std::string_view letters) {
    return letter.size() == 1 && letters.find(letter) != std::string_view::npos;
  };
  if (is_one_of(format.substr(0, 1), "@=<")) format.remove_prefix(1);
  // How wide an integer's letter is depends on that prefix, so the size decides.
  if (is_one_of(format, "bhilqn")) return type_of_family('i', bytes);
  if (is_one_of(format, "cBHILQN")) return type_of_family('u', bytes);
  return find_type(bytes,
                   [&](const Spelling& each) { return each.format && each.format == format; });
}

ElementType to_element_type(nb::handle value) {
  if (const std::optional<ElementType> type = type_named_by(value)) return *type;
  fail(PyExc_TypeError, std::string("dtype ") + nb::repr(value).c_str() +
                            " is not among the members of memlane.ElementType");
}

void bind_element_types(nb::module_& module) {
  nb::enum_<ElementType> type(module, "ElementType");
  for (const Spelling& each : kSpellings) type.value(each.name, each.type);
  // The hash stays that of the name, so a type finds its name in a set.
  type.def("__eq__", equals, nb::arg().none(), "True for all that names this type as a `dtype`.");
}

}  // namespace memlane::python
