// The control groups, of version 1 or 2, whose limits bind this process.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace memlane::detail {

struct ControlGroup {
  std::filesystem::path folder;
  int version;
};

/// The process's groups for a controller such as "memory", and all their ancestors. `root` holds
/// `proc` and `sys`.
[[nodiscard]] std::vector<ControlGroup> control_groups(const std::filesystem::path& root,
                                                       std::string_view controller);

/// The number that a file starts with. Nothing for a missing file, "max" or -1.
[[nodiscard]] std::optional<std::size_t> read_number(const std::filesystem::path& file);

}  // namespace memlane::detail
