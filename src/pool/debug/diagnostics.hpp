// What the whole process's diagnostics do at its start and its exit.
#pragma once

#include <memlane/device.hpp>

namespace memlane::detail {

/// Follows the environment's wishes, the first time. A bad value throws, every time.
void read_diagnostic_settings();

/// Checks all guarded pools at exit. Call it after opening a device, so that this comes before the
/// driver's own shutdown.
void check_guards_at_exit(DeviceType type) noexcept;

/// Call it for a pool that reports its leaks. Until then the exit touches no pool.
void report_leaks_at_exit() noexcept;

}  // namespace memlane::detail
