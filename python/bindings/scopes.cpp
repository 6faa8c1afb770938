// Scopes, under `memlane.scope`.
#include <string_view>
#include <vector>

#include <memlane/detail/origin.hpp>

#include "arguments.hpp"
#include "bind.hpp"

namespace memlane::python {

void bind_scopes(nb::module_& module) {
  nb::class_<detail::ScopeSlot>(module, "_ScopeSlot", nb::is_final())
      .def(nb::init<>())
      .def(
          "show",
          [](detail::ScopeSlot& slot, const nb::list& tags) {
            std::vector<std::string_view> texts;
            for (const nb::handle tag : tags) {
              const auto bytes = nb::cast<nb::bytes>(tag);
              texts.emplace_back(bytes.c_str(), bytes.size());
            }
            slot.show(texts);
          },
          "tags"_a);
}

}  // namespace memlane::python
