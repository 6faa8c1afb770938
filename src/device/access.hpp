// The library's way into the public handles.
#pragma once

#include <memory>
#include <utility>

#include <memlane/device.hpp>
#include <memlane/stream.hpp>

#include "device/backend.hpp"

namespace memlane::detail {

struct Access {
  [[nodiscard]] static Backend& backend(const Device& device) noexcept { return device.backend(); }
  [[nodiscard]] static Device device(Backend& backend) noexcept { return Device(&backend); }

  /// Null for a bare handle.
  [[nodiscard]] static Backend* backend(const Stream& stream) noexcept { return stream.backend(); }
  /// Null unless memlane can keep the stream alive.
  [[nodiscard]] static StreamState* state(const Stream& stream) noexcept { return stream.state(); }
  [[nodiscard]] static Stream stream(Backend& backend, NativeStream handle,
                                     std::shared_ptr<StreamState> state) noexcept {
    return {backend, handle, std::move(state)};
  }
};

/// The one name for memory that several kinds describe: on the CPU, all but `shared` are `host`.
/// Throws `std::invalid_argument` for a value outside the enumeration.
[[nodiscard]] MemoryKind canonical_kind(const Device& device, MemoryKind kind);

}  // namespace memlane::detail
