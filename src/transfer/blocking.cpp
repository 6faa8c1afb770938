#include "transfer/blocking.hpp"

#include <cstring>

#include <memlane/error.hpp>

#include "device/access.hpp"
#include "transfer/overlap.hpp"

namespace memlane::detail {
namespace {

/// Puts a transfer behind the work on all three streams. Returns the GPU stream on which to queue
/// it, or no stream if `runner` is null and the host is to do it now.
///
/// The caller is about to block anyway, so the host waits for the other streams: that is cheaper
/// than an event, and works between any two devices.
Stream order(const Endpoint& to, const Endpoint& from, const Endpoint* runner,
             const Stream& requested) {
  const Device& nearest = to.device.type() == DeviceType::cuda ? to.device : from.device;
  const Stream asked = resolve_stream(requested, runner != nullptr ? runner->device : nearest);
  const Stream none;
  const Stream& second = to.stream == asked ? none : to.stream;
  const Stream& third = from.stream == asked || from.stream == to.stream ? none : from.stream;
  const auto streams = {&asked, &second, &third};
  for (const Stream* stream : streams) require_waitable(*stream);

  Stream chosen;
  if (runner != nullptr) {
    chosen = asked && asked.device() == runner->device ? asked : runner->stream;
  }
  // The driver may read a pageable source at the call, ahead of the work on the stream.
  const bool in_stream_order = from.kind != MemoryKind::host;
  for (const Stream* stream : streams) {
    if (!*stream || (in_stream_order && *stream == chosen)) continue;
    Access::backend(*stream)->synchronize(stream->native());
  }
  return chosen;
}

}  // namespace

void require_waitable(const Stream& stream) {
  if (!stream) return;
  const Backend& backend = *Access::backend(stream);
  backend.require_usable("transfer");
  if (backend.capture_status(stream.native()) != CaptureStatus::none) {
    throw CaptureError("a blocking call cannot wait for a stream on " + backend.name() +
                       " that is being captured into a graph");
  }
}

void copy_and_wait(const Endpoint& to, const Endpoint& from, std::size_t bytes,
                   const Stream& stream) {
  const bool overlapping = overlaps(to.pointer, from.pointer, bytes);
  const Endpoint* runner = gpu_end(to, from);
  // The driver has no memmove, so the host takes every overlap that it can reach.
  if (overlapping && runner != nullptr && runner->kind != MemoryKind::device) runner = nullptr;

  const Stream queue = order(to, from, runner, stream);
  if (!queue) {
    std::memmove(to.pointer, from.pointer, bytes);
  } else if (overlapping) {
    move_within_gpu(to, from, bytes, queue);
  } else {
    Gpu& gpu = *Gpu::of(*Access::backend(queue));
    gpu.copy(to.location(), from.location(), bytes, queue.native());
    gpu.synchronize(queue.native());
  }
}

void fill_and_wait(const Endpoint& to, std::byte value, std::size_t bytes, const Stream& stream) {
  const Stream queue = order(to, to, gpu_end(to, to), stream);
  if (!queue) {
    std::memset(to.pointer, static_cast<int>(value), bytes);
    return;
  }
  Gpu& gpu = *Gpu::of(*Access::backend(queue));
  gpu.fill(to.pointer, value, bytes, queue.native());
  gpu.synchronize(queue.native());
}

}  // namespace memlane::detail
