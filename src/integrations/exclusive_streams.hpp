#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include <memlane/detail/framework.hpp>

#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

/// One framework's streams in a pool, and its frees, which name no stream. It is thread-safe.
class ExclusiveStreams {
 public:
  ExclusiveStreams(PoolCore& core, const Framework& framework) noexcept;

  /// It lasts as long as the pool, whatever becomes of the stream. Usually this takes no lock.
  [[nodiscard]] StreamContext& context_of(NativeStream stream);
  /// Whether calls may take the fast paths, which know nothing of debugging or pass-through.
  [[nodiscard]] bool is_plain() const noexcept {
    return !core_.debug.is_on() && !core_.state.settings.pass_through &&
           !core_.state.backend.is_lost();
  }

  // Both give nothing for a pointer that is not the start of one of the framework's blocks.
  [[nodiscard]] OwnedBlock find(const void* pointer) const;
  /// Frees the block on the stream that allocated it. If `current` is capturing, the block is also
  /// held for that graph.
  OwnedBlock deallocate(void* pointer, StreamRef current);

 private:
  using Entry = std::pair<const std::uint64_t, StreamContext*>;
  static constexpr unsigned kRecentBits = 10;

  [[nodiscard]] const Entry& open(NativeStream stream, std::uint64_t key);
  [[nodiscard]] bool is_capturing(const StreamContext& context, StreamRef stream) const noexcept;

  PoolCore& core_;
  const Framework& framework_;
  std::array<std::atomic<const Entry*>, std::size_t{1} << kRecentBits> recent_{};
  std::unordered_map<std::uint64_t, StreamContext*> by_handle_;  // Under the pool's lock.
};

/// As `record_use`, for work on any stream: the block serves again only after a barrier.
void hold_until_barrier(PoolCore& core, const void* pointer);

}  // namespace memlane::detail::framework
