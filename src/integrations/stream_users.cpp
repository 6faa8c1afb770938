#include "integrations/stream_users.hpp"

#include "device/access.hpp"
#include "device/gpu.hpp"

namespace memlane::detail::framework {
namespace {

Gpu& gpu_of(StreamRef stream) { return *Gpu::of(Access::backend(Device::cuda(stream.gpu))); }

}  // namespace

bool can_borrow(const Device& gpu, NativeStream stream) {
  const Gpu* backend = Gpu::of(Access::backend(gpu));
  return backend == nullptr ||
         (backend->owns_null_stream() && !backend->is_foreign(native_of(stream)));
}

bool can_be_kept(StreamRef stream) {
  return (stream.is_lasting || stream.handle == nullptr) &&
         !gpu_of(stream).is_foreign(native_of(stream.handle));
}

void record_use(const Pool& pool, const void* pointer, const Stream& stream) {
  pool.core().record_use(pointer, stream, Joining::no);
}

void record_use_now(const Pool& pool, const void* pointer, StreamRef stream) {
  Gpu& gpu = gpu_of(stream);
  NativeStream native = native_of(stream.handle);
  gpu.note_user(native);
  if (!gpu.is_foreign(native)) {
    return record_use(pool, pointer, Access::stream(gpu, native, nullptr));
  }
  const Stream follower(Device::cuda(stream.gpu));
  if (gpu.follow_foreign(follower.native(), native)) return record_use(pool, pointer, follower);
  // The pool's barrier is for its own GPU.
  follower.device() == pool.device() ? hold_until_barrier(pool.core(), pointer) : gpu.drain();
}

void record_uses_at_free(const Pool& pool, const void* pointer,
                         const std::vector<StreamRef>& streams) {
  try {
    for (const StreamRef& user : streams) {
      record_use_now(pool, pointer, user);
      if (user.handle != nullptr || can_be_kept(user)) continue;
      // Another context is current now, but the primary one may have been when it was noted.
      record_use(pool, pointer, Device::cuda(user.gpu).default_stream());
    }
  } catch (const std::exception&) {
    hold_until_barrier(pool.core(), pointer);
  }
}

void keep_for_capture(const Pool& pool, const void* pointer, StreamRef stream) {
  Gpu& gpu = gpu_of(stream);
  NativeStream native = native_of(stream.handle);
  if (gpu.capture_status_here(native) != CaptureStatus::active) return;
  pool.record_use(
      pointer, Access::stream(gpu, native, gpu.is_foreign(native) ? gpu.foreign_state() : nullptr));
}

void keep_for_own_capture(const Pool& pool, const void* pointer, StreamRef stream) {
  Gpu& gpu = gpu_of(stream);
  if (gpu.capture_status_here(native_of(stream.handle)) != CaptureStatus::active) return;
  static_cast<void>(gpu.join_capture(stream.handle));
  keep_for_capture(pool, pointer, stream);
}

void hold_until_barrier(PoolCore& core, const void* pointer) {
  PoolState& pool = core.state;
  if (pool.backend.is_lost()) return;
  if (core.guarded) return pool.backend.drain();  // Guard mode checks the block at once.
  pool.serves_frameworks = true;
  const auto address = reinterpret_cast<Address>(pointer);
  const auto hold = [&](Block& block) {
    block.add_use(pool.contexts.unfenced().timeline.open_stamp());
  };
  if (!pool.with_block(address, hold)) pool.reject_pointer("deallocate", address);
}

}  // namespace memlane::detail::framework
