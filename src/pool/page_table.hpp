// A paged heap's regions and pages, and the calls that map one into the other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/address_budget.hpp"
#include "pool/ledger.hpp"
#include "pool/order.hpp"
#include "pool/region.hpp"

namespace memlane::detail {

/// Knows which page is behind each slot, and nothing of blocks.
class PageTable {
 public:
  PageTable(Ledger& ledger, std::size_t page_bytes, AddressUse use) noexcept
      : ledger_(ledger), page_bytes_(page_bytes), use_(use) {}
  ~PageTable();
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;

  [[nodiscard]] const std::vector<std::unique_ptr<Region>>& regions() const noexcept {
    return regions_;
  }
  [[nodiscard]] Address address_of(Place place) const noexcept {
    return place.region->base + place.slot * page_bytes_;
  }
  [[nodiscard]] Address home_of(const Page& page) const noexcept { return address_of(page.home); }

  /// Reserves `wanted` bytes of addresses, or if the process is short of them as few as `needed`.
  Region& add_region(std::size_t needed, std::size_t wanted);
  /// Unmaps the slots of a region in which no page is at home. False if one stays.
  [[nodiscard]] bool clear_region(Region& region, const Order& order) noexcept;
  /// Nothing is mapped in it.
  void remove_region(const Region& region) noexcept;

  /// Maps a page at each slot from `first` on whose entry in `pages` is null, and fills in that
  /// entry: the `spare` pages first, then new ones. Stale slots among them are unmapped, so their
  /// work is over. On failure all that was mapped and made is undone. Follow with `settle`.
  void map_missing(Region& region, std::size_t first, std::vector<Page*>& pages,
                   const std::vector<Page*>& spare);
  /// Makes a slot at which `page` is mapped its home. Work up to `last_use` may use the old one.
  void settle(Page& page, Place place, Stamp last_use) noexcept;

  /// Moves the roots of a window's pages down, in place of aliases, until N pages fill the first N
  /// slots. Otherwise idle pages would come to rest with holes between them, and hold no large
  /// block.
  void gather_roots(Region& region, std::span<Page* const> pages, const Order& order) noexcept;
  /// Unmaps the oldest stale aliases if there are too many.
  void prune(const Order& order) noexcept;
  /// Whether so many could not be unmapped that no page should move, and add to them.
  [[nodiscard]] bool is_overgrown() const noexcept;
  /// Unmaps an idle page at all its places, to be given to `release`. False if it stays at home
  /// because that is not yet possible.
  [[nodiscard]] bool unmap_everywhere(Page& page, const Order& order) noexcept;
  void release(Page& page) noexcept;

  /// Unmaps a page's stale slots, whose work is over. False if one stays.
  bool unmap_aliases(Page& page) noexcept;
  /// Makes a page with no pending work absent. False if it stays.
  [[nodiscard]] bool evict(Page& page) noexcept;
  /// Gives an absent page new memory. A failure changes nothing.
  void restore(Page& page);

 private:
  Page& create_page();
  /// `place` is a stale alias whose work is over, below the page's root.
  bool move_root(Page& page, Place place) noexcept;
  void make_stale(Place place, Page& page, Stamp last_use) noexcept;
  bool unmap(Place place) noexcept;
  bool unmap_stale(Place place) noexcept;
  /// Notes that nothing is mapped at one of a page's places any more.
  static void forget(Page& page, Place place) noexcept;

  Ledger& ledger_;
  std::size_t page_bytes_;
  AddressUse use_;
  std::vector<std::unique_ptr<Region>> regions_;
  std::vector<std::unique_ptr<Page>> pages_;
  std::size_t stale_count_ = 0;
  std::uint64_t stale_clock_ = 0;
  std::vector<std::size_t> filled_;  // Scratch for `map_missing`.
};

}  // namespace memlane::detail
