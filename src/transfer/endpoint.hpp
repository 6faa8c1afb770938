// The ends of a transfer, and which device should carry it out.
#pragma once

#include <cstddef>

#include <memlane/device.hpp>
#include <memlane/stream.hpp>

#include "device/gpu.hpp"

namespace memlane::detail {

/// Memory that a transfer reads or writes. The defaults describe a caller's host pointer.
struct Endpoint {
  void* pointer = nullptr;
  Device device = Device::cpu();
  MemoryKind kind = MemoryKind::host;
  /// The stream of `device` that orders work on the memory. Only host memory may lack one.
  Stream stream = {};

  [[nodiscard]] Location location(std::size_t offset = 0) const noexcept;
};

/// `stream` with its device known. A bare handle of a default stream means that of `device`.
[[nodiscard]] Stream resolve_stream(const Stream& stream, const Device& device);

/// The end whose GPU should move the bytes, or null if the host should. Pinned memory is left to
/// the host, which is closer to it; managed memory goes to the GPU, so that its pages stay there.
[[nodiscard]] const Endpoint* gpu_end(const Endpoint& to, const Endpoint& from) noexcept;

}  // namespace memlane::detail
