#pragma once

#include <algorithm>
#include <vector>

#include <memlane/detail/framework.hpp>

#include "device/access.hpp"

namespace memlane::detail::framework {

[[nodiscard]] inline bool is_legacy(NativeStream handle) noexcept {
  return handle == nullptr || handle == handle_of(DefaultStream::legacy);
}

/// The stream, to be used only within the calls that are given it. The driver is asked nothing.
[[nodiscard]] inline Stream bare_stream(StreamRef stream) {
  const Device device = Device::cuda(stream.gpu);
  if (is_legacy(stream.handle)) return device.default_stream();
  return Access::stream(Access::backend(device), stream.handle, nullptr);
}

inline void add_once(std::vector<Stream>& streams, const Stream& stream) {
  if (std::find(streams.begin(), streams.end(), stream) == streams.end()) streams.push_back(stream);
}

}  // namespace memlane::detail::framework
