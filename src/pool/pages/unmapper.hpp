#pragma once

#include <cstddef>
#include <vector>

#include "device/memory_source.hpp"
#include "pool/pages/region.hpp"

namespace memlane::detail {

/// Unmaps and releases idle pages while the pool's lock is free. `PagedHeap::claim_idle` gives it
/// the work, and `PagedHeap::retire` takes the result; both need the lock.
struct Unmapper {
  /// A page with one mapping, under a taken block that keeps all others away from it.
  struct Claim {
    Address address;
    PageHandle handle;
    Page* page;  // Neither is to be read without the lock.
    Block* block;
    bool is_released = false;
  };

  /// It needs no lock. A page that cannot be unmapped stays as it is.
  void run(MemorySource& source) noexcept {
    for (Claim& claim : claims) {
      claim.is_released = source.unmap(claim.address, page_bytes);
      if (claim.is_released) source.release_page(claim.handle);
    }
  }

  std::size_t page_bytes = 0;
  std::vector<Claim> claims;
};

}  // namespace memlane::detail
