#pragma once

#include <memory>
#include <vector>

#include <memlane/memory_view.hpp>

#include "device/page_exchange.hpp"
#include "sharing/protocol.hpp"

namespace memlane::detail::sharing {

using Descriptors = std::vector<std::shared_ptr<const Descriptor>>;

/// Throws `std::invalid_argument` for a kind of memory that cannot be shared.
[[nodiscard]] PageExchange& exchange_for(const MemoryView& memory);

/// Exported memory and its pages. Tickets and leases share it, and so keep the block from reuse.
struct Offer {
  /// Throws `std::invalid_argument` for memory that cannot be shared.
  Offer(const MemoryView& exported, bool loan);
  /// Another process's offer, of which a keeper holds only the descriptors.
  explicit Offer(const Answer& adopted) noexcept : description(adopted) {}
  ~Offer();
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;

  [[nodiscard]] bool is_adopted() const noexcept { return exchange == nullptr; }
  [[nodiscard]] std::shared_ptr<const Descriptor> descriptor_of(std::size_t page) const;
  /// One for each page, from `hold_page`. While they are held, no page is exported again.
  [[nodiscard]] Descriptors hold_descriptors() const;

  MemoryView memory;
  bool is_loan = false;
  PageExchange* exchange = nullptr;
  std::shared_ptr<const void> never_paused;
  /// The answer to `Ask::hold`.
  Answer description;
  std::vector<SharedPage> pages;
  /// One for each page, or none: then they are exported when they are asked for.
  Descriptors descriptors;
};

}  // namespace memlane::detail::sharing
