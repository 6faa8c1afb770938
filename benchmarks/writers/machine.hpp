// The hardware and software that a run's figures belong to.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include <memlane/device.hpp>

namespace memlane::bench {

/// Pairs of name and value, ending with the `MEMLANE_*` variables that are set.
[[nodiscard]] std::vector<std::pair<std::string, std::string>> describe_machine(
    const Device& device);

}  // namespace memlane::bench
