// The results as text and as JSON.
#pragma once

#include <iosfwd>
#include <span>

#include "transfers/results.hpp"

namespace memlane::bench::transfers {

/// The machine, and what is left out on it.
void write_heading(const Results& results, std::ostream& out);
/// A line for each.
void write_points(std::span<const Point> points, std::ostream& out);
void write_json(const Results& results, std::ostream& out);

}  // namespace memlane::bench::transfers
