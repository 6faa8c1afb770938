#include "transfer/endpoint.hpp"

#include "device/access.hpp"

namespace memlane::detail {

Location Endpoint::location(std::size_t offset) const noexcept {
  return {static_cast<std::byte*>(pointer) + offset,
          kind == MemoryKind::device ? &Access::backend(device) : nullptr};
}

Stream resolve_stream(const Stream& stream, const Device& device) {
  if (!stream || Access::backend(stream) != nullptr) return stream;
  const bool is_default = stream.native() == handle_of(DefaultStream::legacy) ||
                          stream.native() == handle_of(DefaultStream::per_thread);
  return Stream::borrow(is_default ? device : stream.device(), stream.native());
}

const Endpoint* gpu_end(const Endpoint& to, const Endpoint& from) noexcept {
  for (const MemoryKind kind : {MemoryKind::device, MemoryKind::managed}) {
    if (to.kind == kind) return &to;
    if (from.kind == kind) return &from;
  }
  return nullptr;
}

}  // namespace memlane::detail
