// Temporary storage for CUB's device-wide algorithms.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>

#include <memlane/adaptors/detail/pool_calls.hpp>
#include <memlane/pool.hpp>
#include <memlane/stream.hpp>

namespace memlane {

/// Calls `algorithm(storage, bytes)` as CUB expects: first with null, to learn the size, then with
/// that much of the pool's memory. The algorithm queues its work on `stream`, and the memory is
/// freed behind that work, without a wait. Gives the first call's status if that is not success,
/// else the second's. Throws `OutOfMemory`.
template <std::invocable<void*, std::size_t&> Algorithm>
[[nodiscard]] auto with_cub_storage(const Pool& pool, const Stream& stream, Algorithm&& algorithm) {
  static constexpr const char* kName = "with_cub_storage";
  detail::require_device_access(pool, kName);
  std::size_t bytes = 0;
  auto status = algorithm(static_cast<void*>(nullptr), bytes);
  if (status != decltype(status){}) return status;

  const auto release = [&](void* block) {
    detail::deallocate_or_report(pool, block, stream, kName);
  };
  const std::unique_ptr<void, decltype(release)> storage(pool.allocate(bytes, stream), release);
  return algorithm(storage.get(), bytes);
}

}  // namespace memlane
