#include "integrations/stream_users.hpp"

#include <stdexcept>

#include "device/access.hpp"
#include "device/gpu.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail::framework {
namespace {

bool is_another_contexts(StreamRef stream) {
  return native_of(stream.handle) == handle_of(DefaultStream::legacy) &&
         !is_primary_current(Device::cuda(stream.gpu));
}

}  // namespace

bool is_primary_current(const Device& gpu) { return Access::backend(gpu).owns_null_stream(); }

bool can_be_kept(StreamRef stream) {
  return (stream.is_lasting || stream.handle == nullptr) && !is_another_contexts(stream);
}

void record_use(const Pool& pool, const void* pointer, const Stream& stream) {
  pool.core().record_use(pointer, stream, Joining::no);
}

void record_use_now(const Pool& pool, const void* pointer, StreamRef stream) {
  const Device device = Device::cuda(stream.gpu);
  Gpu& gpu = *Gpu::of(Access::backend(device));
  if (is_another_contexts(stream)) {
    const Stream follower(device);
    gpu.follow_null_stream(follower.native());
    return record_use(pool, pointer, follower);
  }
  gpu.note_user(native_of(stream.handle));
  record_use(pool, pointer, Access::stream(gpu, native_of(stream.handle), nullptr));
}

void keep_for_capture(const Pool& pool, const void* pointer, StreamRef stream) {
  if (stream.handle == nullptr) return;
  Backend& gpu = Access::backend(Device::cuda(stream.gpu));
  if (gpu.capture_status(stream.handle) != CaptureStatus::active) return;
  try {
    gpu.check_stream(stream.handle);
  } catch (const std::invalid_argument&) {
    return;  // A block that another context's stream has used is never reused.
  }
  static_cast<void>(gpu.join_capture(stream.handle));  // Or the use would wait for it to end.
  pool.record_use(pointer, Access::stream(gpu, stream.handle, nullptr));
}

}  // namespace memlane::detail::framework
