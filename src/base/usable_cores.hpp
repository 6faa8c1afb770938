// How much of the machine this process may really use.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace memlane::detail {

/// The whole cores, at least one, that the control groups' quotas pay for; nothing without a quota.
[[nodiscard]] std::optional<std::size_t> quota_cores(const std::filesystem::path& root = "/");

/// The cores within both the main thread's affinity, as it is now, and the quota.
[[nodiscard]] std::size_t usable_cores();

/// Gives this thread the main thread's affinity, in place of that of the thread that started it.
void adopt_process_affinity() noexcept;

}  // namespace memlane::detail
