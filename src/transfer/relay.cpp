#include "transfer/relay.hpp"

namespace memlane::detail {

Relay::Relay(Gpu& gpu, std::size_t buffer_bytes)
    : gpu_(gpu),
      buffer_bytes_(buffer_bytes),
      side_(gpu),
      scratch_(2 * buffer_bytes, gpu, side_.stream()),
      filled_(gpu.create_event()),
      emptied_{gpu.create_event(), gpu.create_event()} {}

Relay::~Relay() { drain(side_.stream()); }

Address Relay::bring(const std::byte* slot, std::size_t bytes, const Stream& stream) {
  NativeStream side = side_.stream().native();
  const Endpoint buffer = scratch_.place().at(turns_ % 2 * buffer_bytes_);
  if (turns_ >= 2) gpu_.wait(side, *emptied_[turns_ % 2]);
  gpu_.copy(buffer.location(), {slot}, bytes, side);
  filled_->record(side);
  gpu_.wait(stream.native(), *filled_);
  return buffer.address();
}

void Relay::pass_on(const Stream& stream) { emptied_[turns_++ % 2]->record(stream.native()); }

}  // namespace memlane::detail
