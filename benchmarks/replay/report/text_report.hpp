// The results for a terminal: a table for each trace, and a line for each other measurement.
#pragma once

#include <iosfwd>

#include "replay/report/results.hpp"

namespace memlane::bench {

void write_text_report(const Results& results, std::ostream& out);

}  // namespace memlane::bench
