// The functions that PyTorch's pluggable allocator calls, for machines on which the full plug-in
// cannot be compiled. Their signatures are PyTorch's; Python finds them by name.
#include <stdexcept>
#include <string>
#include <utility>

#include <memlane/detail/framework.hpp>
#include <memlane/error.hpp>

namespace {

using memlane::NativeStream;
using memlane::detail::framework::GpuAllocator;
using memlane::detail::framework::PoolId;
using memlane::detail::framework::StreamRef;

/// PyTorch does not say when it lets GPUs reach each other's memory, so all that can are let.
GpuAllocator& open_among_peers(int gpu) {
  if (GpuAllocator* known = GpuAllocator::opened(gpu)) return *known;
  GpuAllocator& fresh = GpuAllocator::of(gpu);
  GpuAllocator::find_owner([&](GpuAllocator& other) {
    fresh.pool().device().enable_peer_access(other.pool().device());
    other.pool().device().enable_peer_access(fresh.pool().device());
    return false;
  });
  return fresh;
}

}  // namespace

extern "C" {

MEMLANE_API void* memlane_torch_allocate(std::size_t bytes, int gpu, NativeStream stream) {
  if (bytes == 0) return nullptr;
  try {
    return reinterpret_cast<void*>(open_among_peers(gpu).allocate(bytes, {gpu, stream}).address);
  } catch (const memlane::OutOfMemory& error) {
    // Programs know this failure by its type and its first words.
    throw std::runtime_error(std::string("CUDA out of memory. ") + error.what());
  }
}

MEMLANE_API void memlane_torch_free(void* pointer, std::size_t /*bytes*/, int gpu,
                                    NativeStream /*stream*/) {
  if (GpuAllocator* allocator = GpuAllocator::opened(gpu)) allocator->deallocate(pointer);
}

MEMLANE_API void memlane_torch_record_stream(void* pointer, NativeStream stream) {
  const StreamRef user{memlane::Stream(stream).device().index(), stream};
  GpuAllocator::find_owner([&](GpuAllocator& each) { return each.record_stream(pointer, user); });
}

MEMLANE_API void memlane_torch_reset() {
  GpuAllocator::find_owner([](GpuAllocator& each) {
    each.release_cached();
    return false;
  });
}

MEMLANE_API void memlane_torch_set_fraction(double fraction, int gpu) {
  open_among_peers(gpu).set_fraction(fraction);
}

MEMLANE_API void memlane_torch_begin_route(int gpu, PoolId id,
                                           std::function<bool(NativeStream)> filter) {
  open_among_peers(gpu).begin_route(id, std::move(filter));
}

MEMLANE_API void memlane_torch_end_route(int gpu, PoolId id) {
  open_among_peers(gpu).end_route(id);
}

MEMLANE_API void memlane_torch_release_pool(int gpu, PoolId id) {
  open_among_peers(gpu).release_pool(id);
}

}  // extern "C"
