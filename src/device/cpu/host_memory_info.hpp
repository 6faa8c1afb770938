#pragma once

#include <filesystem>

#include <memlane/device.hpp>

namespace memlane::detail {

/// The host's free and total memory, within the limits of this process's control groups (version 1
/// or 2). File cache that can be dropped counts as free. `root` holds `proc` and `sys`.
[[nodiscard]] MemInfo host_memory_info(const std::filesystem::path& root = "/");

}  // namespace memlane::detail
