// The results as text and as JSON.
#pragma once

#include <iosfwd>
#include <span>

#include "transfers/results.hpp"

namespace memlane::bench::transfers {

/// The machine, and what is left out on it.
void write_heading(const Results& results, std::ostream& out);
/// One table, for points of one group; nothing for none.
void write_points(std::span<const Point> points, std::ostream& out);
/// The points that are behind, the failures and the targets.
void write_summary(const Results& results, std::ostream& out);

void write_json(const Results& results, std::ostream& out);

}  // namespace memlane::bench::transfers
