#pragma once

#include <memory>
#include <vector>

#include <memlane/memory_view.hpp>

#include "device/page_exchange.hpp"

namespace memlane::detail::sharing {

/// Exported memory and its pages. Tickets and leases share it, and so keep the block from reuse.
struct Offer {
  /// Throws `std::invalid_argument` for memory that cannot be shared.
  Offer(const MemoryView& exported, bool loan);

  MemoryView memory;
  bool is_loan;
  PageExchange& exchange;
  std::shared_ptr<const void> never_paused;
  std::vector<SharedPage> pages;
};

}  // namespace memlane::detail::sharing
