#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <vector>

#include <memlane/error.hpp>
#include <memlane/pool.hpp>

#include "pool/holders.hpp"
#include "pool/residency.hpp"

namespace memlane::detail {

/// Says what is live in one pool: in a snapshot, in the error for a failed request, and as leaks.
/// No lock may be held.
class Inventory {
 public:
  struct Holding {
    Address address;
    std::size_t bytes;
    ScopeId scope;
    SiteId site;
    std::string name;
    const Owner* owner;
  };

  explicit Inventory(PoolCore& pool) noexcept : pool_(pool) {}

  /// Both give the largest first.
  [[nodiscard]] std::vector<Holding> holdings();
  [[nodiscard]] std::vector<Allocation> snapshot();
  /// The runs of addresses that have the pool's own memory behind them, in no order.
  [[nodiscard]] std::vector<Interval> mapped();
  /// Visits the live blocks that are paused, under the pool's lock.
  void for_each_paused(const BlockVisitor& visit);
  /// What the streams' caches of small blocks hold.
  [[nodiscard]] std::vector<Interval> small_segments();
  [[nodiscard]] std::size_t small_segment_bytes();

  [[nodiscard]] OutOfMemory out_of_memory(std::size_t bytes, std::size_t alignment);
  /// If the settings ask for it, and only once.
  void report_leaks() noexcept;

 private:
  void for_each_block(bool with_small, const BlockVisitor& visit);
  [[nodiscard]] Holders holders(bool with_small);

  PoolCore& pool_;
  std::atomic<bool> has_reported_leaks_{false};
};

}  // namespace memlane::detail
