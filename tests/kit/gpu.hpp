// The rig's way to a GPU. `cuda/` implements this, or `no_cuda/` in a build without the toolkit.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <memlane/device.hpp>
#include <memlane/stream.hpp>

namespace memlane::testing::gpu {

/// False if this build has none.
bool install_fake_driver();
/// Lets the fake's work end, takes its violations, and restores its settings.
[[nodiscard]] std::vector<std::string> settle_fake_driver();
[[nodiscard]] std::string fake_census();
[[nodiscard]] std::size_t fake_bytes();
/// Puts back the thread's context and capture mode, after the calls that do so have failed.
void restore_thread();

/// Loads the kernels and their flags, which waits for the whole device. Later calls do nothing.
void prepare(const Device& device);

/// A word that is zero, and that the host and the device can both reach. It need not be returned.
[[nodiscard]] std::uint32_t* new_flag(const Device& device);

/// Holds the stream until the flag is set, and sets it after `time_out`.
void queue_stall(const Stream& stream, std::uint32_t* flag, std::chrono::nanoseconds time_out);
/// Sets the flag if a byte is not `value`.
void queue_check(const Stream& stream, std::uint32_t* flag, const void* pointer, std::uint8_t value,
                 std::size_t bytes);

[[nodiscard]] std::shared_ptr<CUstream_st> create_stream(const Device& device, bool blocking);

}  // namespace memlane::testing::gpu
