// Regions, their slots, and the pages behind the slots.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "pool/block.hpp"
#include "pool/fading_count.hpp"

namespace memlane::detail {

class Heap;

/// One slot of one region.
struct Place {
  Region* region = nullptr;
  std::size_t slot = 0;

  bool operator==(const Place&) const noexcept = default;
};

/// Physical memory. It has one active slot, its home, through which alone it is handed out. The
/// lowest slot at which it is mapped is its root, and the others are its aliases.
struct Page {
  PageHandle handle = 0;
  Place home;
  std::vector<Place> places;  ///< Wherever it is mapped, lowest address first.
  std::size_t position = 0;   ///< In its page table.
  bool is_absent = false;     ///< Paused: it keeps its home, but has no memory and no mapping.
  FadingCount<16> idleness;   ///< How often it was idle when pages had to leave their homes.

  // Notes of the search under way.
  std::uint64_t idle_in_visit = 0;
  std::uint64_t last_claim = 0;
  Block* holder = nullptr;  ///< The block that covers the start of its home.
  std::uint32_t in_window = 0;
};

/// Unmapped without a page; active if it is its page's home; else stale.
struct Slot {
  Page* page = nullptr;
  Stamp last_use{};  ///< Of a stale slot: work that may still use this address.
  std::uint64_t stale_since = 0;
  bool is_away = false;           ///< Of an active slot: it is not its page's root.
  FadingCount<4> replacements{};  ///< Of one page by another. It outlasts them.

  /// Leaves the slot with `next`, active or unmapped.
  void reset(Page* next) noexcept { *this = {.page = next, .replacements = replacements}; }
};

struct Region {
  Address base = 0;
  std::size_t size = 0;
  Heap* heap = nullptr;
  /// Stays the first: splitting and joining both keep the lower block.
  Block* first = nullptr;
  /// Up to the highest that was ever mapped. A chunk has none.
  std::vector<Slot> slots;
  std::size_t away_count = 0;  ///< Slots that are `is_away`.

  [[nodiscard]] Page* page_at(std::size_t slot) const noexcept {
    return slot < slots.size() ? slots[slot].page : nullptr;
  }
  [[nodiscard]] bool is_home_of(const Page& page, std::size_t slot) const noexcept {
    return page.home.region == this && page.home.slot == slot;
  }
  [[nodiscard]] bool is_root_of(const Page& page, std::size_t slot) const noexcept {
    return page.places.front().region == this && page.places.front().slot == slot;
  }
  [[nodiscard]] bool is_alias(std::size_t slot) const noexcept {
    const Page* page = page_at(slot);
    return page != nullptr && !is_root_of(*page, slot);
  }
  [[nodiscard]] bool is_stale(std::size_t slot) const noexcept {
    const Page* page = page_at(slot);
    return page != nullptr && !is_home_of(*page, slot);
  }
};

}  // namespace memlane::detail
