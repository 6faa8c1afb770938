// What an `Allocator` and its `PausableSegments` share.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <memlane/detail/framework.hpp>

#include "integrations/block_users.hpp"
#include "integrations/exclusive_streams.hpp"
#include "integrations/tally.hpp"
#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

/// The pool is never called under `mutex`.
struct Allocator::State final : Framework {
  explicit State(const Pool& shared);

  [[nodiscard]] std::size_t live_bytes() const noexcept override;
  /// Adds a step at the frameworks' rank, for as long as this lives.
  void add_step(ReclaimChain::Step step);
  /// For a request that found no block ready, or may be for a created context.
  [[nodiscard, gnu::noinline]] BlockInfo allocate_slowly(std::size_t bytes, const Origin& origin);
  /// Brings the reserved bytes up to date, and gives the figures without the paused blocks.
  Stats count();

  const Pool pool;
  PoolCore& core;
  ExclusiveStreams streams{core, *this};
  BlockUsers users{pool, streams};
  std::atomic<std::uint64_t> growths_seen{0};
  std::atomic<double> fraction{1};
  std::atomic<bool> has_pausable{false};
  Tally tally;

  std::mutex mutex;                     // For the rest.
  std::map<Address, Address> pausable;  ///< Where each of the `PausableSegments` begins and ends.
  /// For them, so that no page serves two scopes.
  std::map<ScopeId, std::shared_ptr<ArenaState>> arenas;
  std::vector<std::shared_ptr<const void>> registrations;
};

}  // namespace memlane::detail::framework
