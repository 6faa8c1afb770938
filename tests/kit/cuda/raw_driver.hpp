// The driver itself, fake or real, for tests that go around the library.
#pragma once

#include <memlane/device.hpp>

#include "device/cuda/context.hpp"
#include "device/cuda/driver.hpp"
#include "device/gpu.hpp"

namespace memlane::testing {

#define MEMLANE_KIT_FUNCTIONS(X)        \
  X(cuCtxCreate, 3020)                  \
  X(cuCtxDestroy, 4000)                 \
  X(cuStreamQuery, 2000)                \
  X(cuMemAllocAsync, 11020)             \
  X(cuMemFreeAsync, 11020)              \
  X(cuStreamBeginCapture, 10010)        \
  X(cuStreamEndCapture, 10000)          \
  X(cuGraphInstantiateWithFlags, 11040) \
  X(cuGraphLaunch, 10000)               \
  X(cuGraphDestroy, 10000)              \
  X(cuGraphExecDestroy, 10000)

/// The library's functions, and those that only tests call.
struct RawDriver : detail::cuda::Driver {
#define MEMLANE_DECLARE(name, version) PFN_##name##_v##version name = nullptr;
  MEMLANE_KIT_FUNCTIONS(MEMLANE_DECLARE)
#undef MEMLANE_DECLARE
};

/// There is a GPU.
[[nodiscard]] const RawDriver& raw_driver();

[[nodiscard]] const detail::cuda::Context& context_of(const Device& gpu);
[[nodiscard]] detail::Gpu& gpu_of(const Device& gpu);

/// The calling thread's current context, or null.
[[nodiscard]] CUcontext current_context();

}  // namespace memlane::testing
