#pragma once

#include <cstddef>
#include <mutex>
#include <unordered_set>

#include "device/cuda/context.hpp"
#include "device/cuda/other_contexts.hpp"
#include "device/memory_source.hpp"

namespace memlane::detail::cuda {

/// Pinned memory, as huge pages that several threads fault in and the driver then registers. That
/// is several times faster than the driver's own allocator, which serves where registering cannot.
class PinnedChunks {
 public:
  /// `users` are waited for before a chunk goes back. Null for staging, which no program sees.
  PinnedChunks(const Context& context, OtherContexts* users) noexcept
      : context_(context), users_(users) {}

  /// As `MemorySource::allocate_chunk` and `free_chunk`.
  [[nodiscard]] Address allocate(std::size_t bytes);
  void free(Address address, std::size_t bytes) noexcept;

 private:
  [[nodiscard]] Address allocate_from_driver(std::size_t bytes);
  /// Whether the driver had allocated it.
  [[nodiscard]] bool forget(Address address) noexcept;

  const Context& context_;
  OtherContexts* const users_;
  std::mutex mutex_;
  std::unordered_set<Address> from_driver_;
};

}  // namespace memlane::detail::cuda
