// What the driver says of the process. `cuda/` implements this, or `no_cuda/`.
#pragma once

#include <functional>
#include <string>

#include <memlane/device.hpp>

namespace memlane::testing::soak {

/// Notes what the process holds of the device. The function returned describes what it has gained
/// since, or gives nothing if that is no more than the library and the driver keep for good.
[[nodiscard]] std::function<std::string()> watch_for_leaks(const Device& device);

/// The faults and broken rules that the fake driver has seen since the last call, one a line.
[[nodiscard]] std::string take_driver_complaints();

}  // namespace memlane::testing::soak
