// The library's own GPU streams, for work whose turn has come and which must follow nothing more.
#pragma once

#include <memlane/stream.hpp>

#include "device/gpu.hpp"

namespace memlane::detail {

/// Waits for a stream on the way out of an error, and hides any further one.
void drain(const Stream& stream) noexcept;

/// Calls `queue(stream)` and waits for the stream, also if that throws half way.
template <typename Queue>
void queue_and_wait(Gpu& gpu, const Stream& stream, Queue queue) {
  try {
    queue(stream);
    gpu.synchronize(stream.native());
  } catch (...) {
    drain(stream);
    throw;
  }
}

/// An idle stream, on loan to one thread.
class SideStream {
 public:
  explicit SideStream(Gpu& gpu);
  ~SideStream();
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;

  /// Whoever queues work on it leaves it idle again.
  [[nodiscard]] const Stream& stream() const noexcept { return stream_; }

  template <typename Queue>
  void run(Queue queue) {
    queue_and_wait(gpu_, stream_, queue);
  }

 private:
  Gpu& gpu_;
  Stream stream_;
};

}  // namespace memlane::detail
