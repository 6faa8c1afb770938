// The check of the environment, for the command. It is not public API.
#pragma once

#include <map>
#include <string>

#include <memlane/export.hpp>

namespace memlane::detail {

/// For each MEMLANE_* variable that is set but is no setting, a sentence that says so and names
/// the nearest one.
[[nodiscard]] MEMLANE_API std::map<std::string, std::string> unknown_settings();

}  // namespace memlane::detail
