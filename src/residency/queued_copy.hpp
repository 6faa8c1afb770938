#pragma once

#include <cstddef>
#include <cstring>

#include "device/gpu.hpp"

namespace memlane::detail {

/// Between two ranges that the stream's device reaches.
inline void queue_copy(Backend& backend, Address to, Address from, std::size_t bytes,
                       NativeStream stream) {
  if (bytes == 0) return;
  auto* destination = reinterpret_cast<void*>(to);
  const auto* source = reinterpret_cast<const void*>(from);
  if (Gpu* gpu = Gpu::of(backend)) {
    return gpu->copy({destination, gpu}, {source, gpu}, bytes, stream);
  }
  backend.enqueue(stream, [=] { std::memcpy(destination, source, bytes); });
}

}  // namespace memlane::detail
