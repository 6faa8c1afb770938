#include "transfer/side_stream.hpp"

#include <array>
#include <mutex>
#include <utility>

#include "base/spin_lock.hpp"
#include "device/access.hpp"
#include "transfer/per_gpu.hpp"

namespace memlane::detail {
namespace {

struct IdleStreams {
  SpinLock lock;
  std::array<Stream, 8> streams;
  std::size_t count = 0;
};

}  // namespace

void drain(const Stream& stream) noexcept {
  try {
    Access::backend(stream)->synchronize(stream.native());
  } catch (...) {
    // The device has failed, so nothing more will run on it.
  }
}

SideStream::SideStream(Gpu& gpu) : gpu_(gpu) {
  gpu.require_usable("transfer");
  {
    auto& idle = state_of<IdleStreams>(gpu);
    const std::lock_guard guard(idle.lock);
    if (idle.count != 0) stream_ = std::move(idle.streams[--idle.count]);
  }
  if (!stream_) stream_ = Stream(Access::device(gpu));
}

SideStream::~SideStream() {
  auto& idle = state_of<IdleStreams>(gpu_);
  const std::lock_guard guard(idle.lock);
  if (idle.count != idle.streams.size()) idle.streams[idle.count++] = std::move(stream_);
}

}  // namespace memlane::detail
