// Scopes, under `memlane.scope`.
#include <memory>
#include <thread>

#include <memlane/scope.hpp>

#include "arguments.hpp"
#include "bind.hpp"

namespace memlane::python {
namespace {

class OpenScope {
 public:
  explicit OpenScope(nb::handle tag) {
    if (!nb::isinstance<nb::str>(tag)) fail_type("the tag", "a str", tag);
    const auto bytes = nb::cast<nb::bytes>(tag.attr("encode")("utf-8", "backslashreplace"));
    scope_ = std::make_unique<Scope>(std::string_view(bytes.c_str(), bytes.size()));
  }
  ~OpenScope() { close(); }
  OpenScope(const OpenScope&) = delete;
  OpenScope& operator=(const OpenScope&) = delete;

  /// A generator may end on another thread than it began on. That one still points to the scope.
  void close() noexcept {
    if (std::this_thread::get_id() != thread_) static_cast<void>(scope_.release());
    scope_.reset();
  }

 private:
  std::unique_ptr<Scope> scope_;
  std::thread::id thread_ = std::this_thread::get_id();
};

}  // namespace

void bind_scopes(nb::module_& module) {
  nb::class_<OpenScope>(module, "_OpenScope", nb::is_final())
      .def(nb::init<nb::handle>(), "tag"_a.none())
      .def("close", &OpenScope::close);
}

}  // namespace memlane::python
