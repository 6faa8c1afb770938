#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <vector>

#include <memlane/error.hpp>
#include <memlane/pool.hpp>

#include "pool/debug/guarded_allocator.hpp"
#include "pool/debug/usage_by_origin.hpp"
#include "pool/pool_state.hpp"

namespace memlane::detail {

/// Reserved bytes: now, at their peak, and all that were ever added.
struct Reservations {
  std::size_t current = 0;
  std::size_t peak = 0;
  std::size_t ever = 0;
};

/// Says what one pool holds: as statistics, in a snapshot, in the error for a failed request, and
/// as leaks. Guarded blocks show as they were asked for. No lock may be held.
class Reports {
 public:
  struct Holding {
    Address address;
    std::size_t bytes;
    ScopeId scope;
    SiteId site;
    std::string name;
    const StreamContext* owner;
  };

  Reports(PoolState& pool, GuardedAllocator* guarded) noexcept : pool_(pool), guarded_(guarded) {}

  [[nodiscard]] PoolStats stats();
  [[nodiscard]] Reservations reservations();
  [[nodiscard]] std::optional<std::size_t> limit();
  [[nodiscard]] std::size_t reserved_by(const ArenaState& arena);
  void reset_peaks();

  /// Runs `visit` under the lock that guards a live block. False if there is none, or in a forked
  /// child that has lost the device.
  bool with_block(const void* pointer,
                  const std::function<void(Origin&, std::size_t bytes)>& visit);

  /// Both give the largest first.
  [[nodiscard]] std::vector<Holding> holdings();
  [[nodiscard]] std::vector<Allocation> snapshot();
  /// The runs of addresses that have the pool's own memory behind them, in no order.
  [[nodiscard]] std::vector<AddressRange> mapped();

  /// Both count the request as failed.
  [[nodiscard]] OutOfMemory out_of_memory(std::size_t bytes, std::size_t alignment,
                                          const Framework* framework = nullptr);
  [[noreturn]] void fail(std::size_t bytes, std::size_t alignment, const Origin& origin);
  /// If the settings ask for it, and only once.
  void report_leaks() noexcept;

 private:
  void for_each_block(bool with_small, const BlockVisitor& visit);
  [[nodiscard]] UsageByOrigin holders(bool with_small);

  PoolState& pool_;
  GuardedAllocator* guarded_;
  std::atomic<bool> has_reported_leaks_{false};
};

}  // namespace memlane::detail
