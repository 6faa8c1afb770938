// The hardware and software that a run's figures belong to.
#pragma once

#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

#include <memlane/device.hpp>

namespace memlane::bench {

/// Pairs of name and value, ending with the `MEMLANE_*` variables that are set.
using MachineFacts = std::vector<std::pair<std::string, std::string>>;

[[nodiscard]] MachineFacts describe_machine(const Device& device);
/// A line for each.
void write_machine(const MachineFacts& facts, std::ostream& out);

}  // namespace memlane::bench
