// A paged heap's regions and pages, and the calls that map one into the other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "pool/ledger.hpp"
#include "pool/order.hpp"
#include "pool/region.hpp"

namespace memlane::detail {

/// Knows which page is behind each slot, and nothing of blocks.
class PageTable {
 public:
  PageTable(Ledger& ledger, std::size_t page_bytes) noexcept
      : ledger_(ledger), page_bytes_(page_bytes) {}
  ~PageTable();
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;

  [[nodiscard]] const std::vector<std::unique_ptr<Region>>& regions() const noexcept {
    return regions_;
  }
  [[nodiscard]] Address address_of(const Region& region, std::size_t slot) const noexcept {
    return region.base + slot * page_bytes_;
  }
  [[nodiscard]] Address home_of(const Page& page) const noexcept {
    return address_of(*page.region, page.slot);
  }

  /// Reserves `wanted` bytes of addresses, or failing that as few as `needed`.
  Region& add_region(std::size_t needed, std::size_t wanted);
  /// The table has no pages.
  void remove_regions() noexcept;

  /// Maps a page at each slot from `first` on whose entry in `pages` is null, and fills in that
  /// entry: the `spare` pages first, then new ones. Stale slots among them are unmapped, so their
  /// work is over. On failure all that was mapped and made is undone. Follow with `settle`.
  void map_missing(Region& region, std::size_t first, std::vector<Page*>& pages,
                   const std::vector<Page*>& spare);
  /// Makes a slot at which `page` is mapped its home. Work up to `last_use` may use the old one.
  void settle(Page& page, Region& region, std::size_t slot, Stamp last_use) noexcept;

  /// Unmaps the oldest stale slots if there are too many.
  void prune(const Order& order) noexcept;
  /// Unmaps these idle pages everywhere, and removes from the list those where that is not yet
  /// possible. The rest are to be given to `release`.
  void unmap_everywhere(std::vector<Page*>& pages, const Order& order) noexcept;
  void release(Page& page) noexcept;

 private:
  Page& create_page();
  bool unmap(Region& region, std::size_t slot) noexcept;
  bool unmap_stale(Region& region, std::size_t slot) noexcept;
  template <typename Visit>
  void for_each_stale(Visit visit);

  Ledger& ledger_;
  std::size_t page_bytes_;
  std::vector<std::unique_ptr<Region>> regions_;
  std::vector<std::unique_ptr<Page>> pages_;
  std::size_t stale_count_ = 0;
  std::uint64_t stale_clock_ = 0;
  std::vector<std::size_t> filled_;  // Scratch for `map_missing`.
};

}  // namespace memlane::detail
