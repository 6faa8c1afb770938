#pragma once

#include <cstdint>

#include "pool/space.hpp"

namespace memlane::detail {

/// Host pages for the requests that a pool could not meet, with an account of their own. Its blocks
/// are freed as any others. Every call needs the pool's lock.
struct Spill {
  explicit Spill(MemorySource& source) : ledger(source), space(ledger, Backing::pages, false) {}

  /// Null if the host has no room either.
  [[nodiscard]] Block* take(Extent extent, Order& order);
  void trim(const Order& order) const;

  Ledger ledger;
  Space space;
  std::uint64_t blocks = 0;  ///< All that were ever taken.
};

}  // namespace memlane::detail
