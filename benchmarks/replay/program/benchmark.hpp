// A whole run: every allocator on every trace.
#pragma once

#include <iosfwd>

#include "replay/program/options.hpp"
#include "replay/report/results.hpp"

namespace memlane::bench {

/// Reads the traces and chooses the device and allocators, with nothing measured yet. Throws for
/// bad input, so that it is found before any time is spent.
[[nodiscard]] Results plan_benchmark(const Options& options);

/// Fills in `results`, and says on `log` how far it has come.
void run_benchmark(Results& results, std::ostream& log);

}  // namespace memlane::bench
