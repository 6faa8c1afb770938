// Native callbacks for RMM's callback resource. This is compiled against the installed RMM.
#include <rmm/error.hpp>

#if __has_include(<rmm/mr/callback_memory_resource.hpp>)
#include <rmm/mr/callback_memory_resource.hpp>
#else
#include <rmm/mr/device/callback_memory_resource.hpp>
#endif

#include <cstddef>
#include <cstdio>
#include <exception>

#include <memlane/error.hpp>
#include <memlane/pool.hpp>

#include <memlane/detail/framework.hpp>

namespace {

using Resource = rmm::mr::callback_memory_resource;
using PoolOf = const memlane::Pool& (*)(int);

/// The other frameworks' alignment. Blocks of whole units let theirs keep it for free.
constexpr std::size_t kUnit = 512;

/// RMM's type for a stream differs between its releases.
template <typename RmmStream>
memlane::Stream borrow(const memlane::Pool& pool, RmmStream stream) {
  if constexpr (requires { stream.value(); }) {
    return memlane::Stream::borrow(pool.device(), stream.value());
  } else {
    return memlane::Stream::borrow(pool.device(), stream.get());
  }
}

/// Unless it `is_stream_ordered`, it keeps what `cudaMalloc` and `cudaFree` promise: a new block
/// has no work pending, and a free waits for the device.
Resource resource_for(PoolOf pool_of, int gpu, bool is_stream_ordered) {
  const auto allocate = [=](std::size_t bytes, auto stream, void* /*context*/) -> void* {
    if (bytes == 0) return nullptr;
    const std::size_t rounded = (bytes + kUnit - 1) / kUnit * kUnit;
    try {
      const memlane::Pool& pool = pool_of(gpu);
      return pool.allocate(rounded < bytes ? bytes : rounded,
                           is_stream_ordered ? borrow(pool, stream) : memlane::Stream());
    } catch (const memlane::OutOfMemory& error) {
      throw rmm::out_of_memory(error.what());  // RMM's adaptors and cuDF's spilling act on this.
    }
  };
  const auto deallocate = [=](void* pointer, std::size_t /*bytes*/, auto stream,
                              void* /*context*/) noexcept {
    if (pointer == nullptr) return;
    try {
      const memlane::Pool& pool = pool_of(gpu);
      if (is_stream_ordered) return pool.deallocate(pointer, borrow(pool, stream));
      memlane::detail::framework::deallocate_after_device(pool, pointer);
      memlane::detail::framework::wait_for_device(pool);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "memlane: RMM's resource: %s\n", error.what());
    }
  };
  return {allocate, deallocate};
}

}  // namespace

/// Replaces the callbacks of a resource that no one uses yet. False if there was no memory for it.
extern "C" bool memlane_rmm_set_callbacks(Resource* resource, PoolOf pool_of, int gpu,
                                          bool is_stream_ordered) noexcept {
  try {
    *resource = resource_for(pool_of, gpu, is_stream_ordered);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}
