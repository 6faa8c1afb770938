#pragma once

#include <cstdint>

#include "pool/pages/heap_group.hpp"

namespace memlane::detail {

/// Host pages for the requests that a pool could not meet, with an account of their own. Its blocks
/// are freed as any others. Every call needs the pool's lock.
struct Spill {
  explicit Spill(MemorySource& source) : account(source), group(account, Backing::pages, false) {}

  /// Null if the host has no room either.
  [[nodiscard]] Block* take(Extent extent, ReuseCheck& reuse);
  void trim(const ReuseCheck& reuse) const;

  MemoryAccount account;
  HeapGroup group;
  std::uint64_t blocks = 0;  ///< All that were ever taken.
};

}  // namespace memlane::detail
