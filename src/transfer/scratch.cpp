#include "transfer/scratch.hpp"

#include <memlane/error.hpp>

#include "base/message.hpp"
#include "device/access.hpp"
#include "pool/transfer_calls.hpp"
#include "transfer/side_stream.hpp"

namespace memlane::detail {

Scratch::Scratch(std::size_t bytes) { take_from_host(bytes); }

Scratch::Scratch(std::size_t bytes, Gpu& gpu, const Stream& stream) : stream_(stream) {
  const Device device = Access::device(gpu);
  try {
    const TransferCall under_way;  // A task's thread is in none, and must ask no callback either.
    place_ = Endpoint::of(device.pool().allocate(bytes, stream), device, MemoryKind::device);
    pool_ = device.pool();
  } catch (const OutOfMemory&) {
    if (stream.is_capturing()) throw;
    take_from_host(bytes);
  }
}

Scratch::~Scratch() {
  if (!pool_) {
    if (stream_) drain(stream_);
    return;
  }
  try {
    pool_->deallocate(place_.pointer, stream_);
  } catch (...) {
    report_current_exception("the scratch memory of a copy could not be freed");
  }
}

void Scratch::take_from_host(std::size_t bytes) {
  on_host_.reset(new std::byte[bytes]);
  place_ = Endpoint::of(on_host_.get());
}

}  // namespace memlane::detail
