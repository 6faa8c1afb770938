// `memlane._trace`: reads, replays and analyses traces for the command.
#include "bind.hpp"

NB_MODULE(_trace, module) {
  using namespace memlane::trace;

  nb::module_::import_("memlane._core");  // For `Device` and the exceptions.
  bind_reading(module);
  bind_replaying(module);
  bind_analysis(module);
}
