// Scopes, under `memlane.scope`.
#include <cstdint>
#include <string_view>
#include <vector>

#include <memlane/detail/origin.hpp>

#include "arguments.hpp"
#include "bind.hpp"

namespace memlane::python {
namespace {

/// The GIL guards it.
struct VersionedSlot {
  detail::ScopeSlot slot;
  std::uint64_t version = 0;
};

/// Does nothing, and says so, if other tags were shown since the caller read `version`.
bool show_tags(VersionedSlot& self, std::uint64_t version, const nb::list& tags) {
  std::vector<std::string_view> texts;
  for (const nb::handle tag : tags) {
    const auto bytes = nb::cast<nb::bytes>(tag);
    texts.emplace_back(bytes.c_str(), bytes.size());
  }
  if (version != self.version) return false;
  self.slot.show(texts);
  ++self.version;
  return true;
}

}  // namespace

void bind_scopes(nb::module_& module) {
  nb::class_<VersionedSlot>(module, "_ScopeSlot", nb::is_final())
      .def(nb::init<>())
      .def_ro("version", &VersionedSlot::version)
      .def("show", show_tags, "version"_a, "tags"_a);
}

}  // namespace memlane::python
