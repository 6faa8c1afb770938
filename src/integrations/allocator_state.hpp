// What an `Allocator` and its `PausableSegments` share.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include <memlane/detail/framework.hpp>

#include "integrations/exclusive_streams.hpp"
#include "integrations/tally.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

/// The users of a block that the pool cannot follow by itself.
struct LateUsers {
  std::vector<StreamRef> streams;       ///< They are asked at the free.
  std::shared_ptr<const void> context;  ///< The use of the created one that it was allocated in.
};

/// The pool is never called under `mutex`.
struct Allocator::State final : Framework {
  explicit State(const Pool& shared);

  [[nodiscard]] std::size_t live_bytes() const noexcept override;
  /// For a request that found no block ready, or may be for a created context.
  [[nodiscard, gnu::noinline]] BlockInfo allocate_slowly(std::size_t bytes, const Origin& origin);
  /// Records the work of the block's `late_users`, if it has any, and ends its context's use.
  [[gnu::noinline]] void record_late_users(void* pointer);
  /// For a free, which goes on whatever fails here. If another context than the primary one is
  /// current, its streams may be using the block.
  void record_current_context(void* pointer) noexcept;
  [[gnu::noinline]] void record_other_context(void* pointer);
  /// Brings the reserved bytes up to date, and gives the figures without the paused blocks.
  Stats count();

  const Pool pool;
  PoolCore& core;
  ExclusiveStreams streams{core, *this};
  std::atomic<std::uint64_t> growths_seen{0};
  std::atomic<std::size_t> segment_bytes{0};  ///< From `add_segment` and `PausableSegments`.
  std::atomic<double> fraction{1};
  std::atomic<bool> has_late_users{false};
  std::atomic<bool> has_pausable{false};
  Tally tally;

  std::mutex mutex;  // For the rest.
  std::unordered_map<NativeStream, Stream> kept_streams;
  std::unordered_map<const void*, LateUsers> late_users;
  std::map<Address, Address> pausable;  ///< Where each of the `PausableSegments` begins and ends.
  std::map<ScopeId, Arena> arenas;      ///< For them, so that no page serves two scopes.
  std::vector<std::shared_ptr<const void>> registrations;
};

}  // namespace memlane::detail::framework
