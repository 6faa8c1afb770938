// What a test can ask of the fake CUDA driver, and do to it. Every call is thread-safe.
//
// The fake has two devices. Their addresses mean nothing to the host, so touching one from host
// code crashes as it would on a real GPU. Settings are put back after each test.
#pragma once

#include <cuda.h>

#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace memlane::testing::fake {

inline constexpr int kDeviceCount = 2;
inline constexpr std::size_t kDefaultCapacity = std::size_t{4} << 30;
inline constexpr std::size_t kGranularity = std::size_t{2} << 20;

/// The fake's `cuGetProcAddress`. It serves a function only at the version of its signature.
CUresult get_proc_address(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status);

/// Makes the fake this process's driver. Call it before anything else in the library.
void install();

/// Restores every setting, and clears the call counts, the violations and any sticky error.
void reset();

/// Its null stream is its own, and it shares all else with the device's primary context.
[[nodiscard]] CUcontext green_context(int device);

// Settings.

/// The device's total memory. What is in use stays, even above it.
void set_capacity(int device, std::size_t bytes);
/// Sets the capacity to what is in use now, plus `bytes`.
void set_free_memory(int device, std::size_t bytes);
/// The most pinned, registered and managed memory, together.
void set_host_capacity(std::size_t bytes);
/// Whether the devices have virtual memory management.
void set_virtual_memory(bool supported);
/// Whether a device's kernels and fills reach the other's plain allocations. Pages stay closed.
void set_peer_access(bool enabled);
/// Whether the devices reach pageable memory through the host's page tables. The library asks only
/// once, so call it first thing in a `Program`; once the driver has started it is a violation.
void set_pageable_access(bool supported);
/// Whether a device can be given access to the other's memory at all.
void set_connected(bool connected);
/// If not, the devices still offer RDMA, but a page that has it cannot be given access, as under
/// WSL2.
void set_rdma_works(bool works);
/// Makes the devices integrated. `cuMemGetInfo` then leaves out `file_cache` bytes that can be had.
void set_integrated(std::size_t file_cache);
/// Makes every call answer `CUDA_ERROR_DEINITIALIZED`, as during the driver's shutdown.
void set_deinitialized(bool deinitialized);
/// How long queued work lies untouched unless the host waits for something.
void set_lag(std::chrono::microseconds lag);

// Failures.

inline constexpr std::string_view kAnyFunction;
inline constexpr std::size_t kForever = SIZE_MAX;

/// Makes the `k`-th call of `function` from now (the next is 1) return `result` and do nothing,
/// and so on for `times` calls in all. It replaces the previous order.
void fail_call(std::string_view function, std::size_t k, CUresult result = CUDA_ERROR_OUT_OF_MEMORY,
               std::size_t times = 1);
/// Withdraws that order, and tells whether a call had failed because of it.
bool stop_failing();
/// Gives the device the sticky `CUDA_ERROR_ILLEGAL_ADDRESS` now. Its queued work is dropped, stalls
/// and host functions included, and its waiters wake with the error. It is not a violation.
void fault(int device);

// Observations.

/// The things that exist, on both devices together.
struct Census {
  std::size_t pages = 0;  ///< Handles from `cuMemCreate` that were not released.
  std::size_t mappings = 0;
  std::size_t reservations = 0;
  std::size_t chunks = 0;  ///< Plain allocations of any kind, and registered ranges.
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;  ///< Pinned, registered and managed.
  std::size_t events = 0;
  std::size_t streams = 0;

  bool operator==(const Census&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Census& census);

[[nodiscard]] Census census();

/// The number of calls of `function`, or of all functions, since the test began.
[[nodiscard]] std::size_t calls(std::string_view function = kAnyFunction);
[[nodiscard]] std::map<std::string, std::size_t> calls_by_function();

/// A run of physical memory.
struct Extent {
  std::uint64_t handle = 0;  ///< Of a page or a chunk; never reused.
  std::size_t offset = 0;
  std::size_t bytes = 0;

  auto operator<=>(const Extent&) const = default;
};

/// What lies behind a range of addresses, in order; empty if any of it is not accessible.
[[nodiscard]] std::vector<Extent> physical_extents(const void* pointer, std::size_t bytes);
/// What lies behind one byte.
[[nodiscard]] std::optional<Extent> physical_identity(const void* pointer);

/// Waits for all queued work, without counting as a call.
void finish_work();

/// Hands over the faults and broken rules seen so far. Any left when a test ends fail it.
[[nodiscard]] std::vector<std::string> take_violations();

}  // namespace memlane::testing::fake
