// The results as JSON; docs/benchmarks.md describes the fields.
#pragma once

#include <iosfwd>

#include "replay/report/results.hpp"

namespace memlane::bench {

void write_json_report(const Results& results, std::ostream& out);

}  // namespace memlane::bench
