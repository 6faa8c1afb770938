#include "bind.hpp"
#include "interpreter.hpp"

NB_MODULE(_core, module) {
  using namespace memlane::python;

  // What is still in use at exit is left alone on purpose.
  nb::set_leak_warnings(false);
  watch_interpreter();

  // Types take their module's name, which reprs and pickles then show.
  const nb::object own_name = module.attr("__name__");
  module.attr("__name__") = "memlane";
  module.attr("__version__") = MEMLANE_VERSION;
  bind_errors(module);
  bind_devices(module);
  bind_streams(module);
  bind_pools(module);
  module.attr("__name__") = own_name;
}
