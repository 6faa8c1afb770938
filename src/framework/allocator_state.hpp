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

#include "framework/tally.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

/// Its address names the framework to the pool. The pool is never called under `mutex`.
struct Allocator::State {
  explicit State(const Pool& shared);

  /// It is quick for the last few streams that this thread has used.
  [[nodiscard]] const Owner& owner_on(NativeStream stream);
  [[nodiscard]] bool is_capturing(const Owner& owner, StreamRef current) const;
  /// Records the work of the block's `late_users`, if it has any.
  void record_late_users(void* pointer);
  /// Brings the reserved bytes up to date, and gives the figures without the paused blocks.
  Stats count();

  const Pool pool;
  PoolCore& core;
  const std::uint64_t serial;
  const std::optional<std::size_t> first_limit;
  std::atomic<std::uint64_t> growths_seen{0};
  std::atomic<std::size_t> segment_bytes{0};  ///< Of those given to `add_segment`.
  std::atomic<double> fraction{1};
  std::atomic<bool> has_late_users{false};
  std::atomic<bool> has_pausable{false};
  Tally tally;

  std::mutex mutex;  // For the rest.
  std::unordered_map<NativeStream, Stream> kept_streams;
  /// The users of a block that the pool cannot follow by itself. They are asked at the free.
  std::unordered_map<const void*, std::vector<StreamRef>> late_users;
  std::map<Address, Address> pausable;  ///< Where each of the `PausableSegments` begins and ends.
  std::map<ScopeId, Arena> arenas;      ///< For them, so that no page serves two scopes.
  std::vector<std::shared_ptr<const void>> registrations;
};

}  // namespace memlane::detail::framework
