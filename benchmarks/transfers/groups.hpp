// The cases that make up each group.
#pragma once

#include <iosfwd>
#include <string>

#include "transfers/options.hpp"
#include "transfers/results.hpp"
#include "transfers/workspace.hpp"

namespace memlane::bench::transfers {

/// Adds to `results`, failures included, and prints each table when it is complete. For
/// "two-cores", the caller has confined the process.
void run_group(const std::string& group, const Options& options, Workspace& space, Results& results,
               std::ostream& out);

}  // namespace memlane::bench::transfers
