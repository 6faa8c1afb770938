#pragma once

#include "device/backend.hpp"

namespace memlane::detail {

[[nodiscard]] Backend& cpu_backend() noexcept;

/// Whether `stream` is the handle of a live CPU stream other than the default one.
[[nodiscard]] bool is_cpu_stream(NativeStream stream);

/// Waits for the work queued so far on every CPU stream, those that were destroyed too.
void finish_cpu_streams();

}  // namespace memlane::detail
