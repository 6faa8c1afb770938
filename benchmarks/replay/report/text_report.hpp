// The results as tables for a terminal.
#pragma once

#include <iosfwd>

#include "replay/report/results.hpp"

namespace memlane::bench {

void write_text_report(const Results& results, std::ostream& out);

}  // namespace memlane::bench
