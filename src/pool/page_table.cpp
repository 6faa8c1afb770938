#include "pool/page_table.hpp"

#include <algorithm>
#include <utility>

#include <memlane/error.hpp>

#include "device/message.hpp"

namespace memlane::detail {
namespace {

/// Stale slots cost no device memory to speak of, but every search passes over them.
constexpr std::size_t kStalePerPage = 8;
constexpr std::size_t kStaleAlways = 64;
/// An exclusive stream's stale slots stay until a barrier, which may be long in coming.
constexpr std::size_t kOvergrownFactor = 2;
constexpr std::size_t kOvergrownFrom = 4096;

Slot& slot_at(Place place) noexcept { return place.region->slots[place.slot]; }

Place any_alias_of(const Page& page) noexcept {
  return page.places.back() == page.home ? page.places.front() : page.places.back();
}

void mark_away(Place place, bool is_away) noexcept {
  if (std::exchange(slot_at(place).is_away, is_away) == is_away) return;
  is_away ? ++place.region->away_count : --place.region->away_count;
}

}  // namespace

PageTable::~PageTable() {
  for (const auto& region : regions_) {
    for (std::size_t slot = 0; slot < region->slots.size(); ++slot) {
      const Page* page = region->page_at(slot);
      if (page != nullptr && !page->is_absent) unmap({region.get(), slot});
    }
  }
  while (!pages_.empty()) release(*pages_.back());
  while (!regions_.empty()) remove_region(*regions_.back());
}

Region& PageTable::add_region(std::size_t needed, std::size_t wanted) {
  regions_.reserve(regions_.size() + 1);
  auto region = std::make_unique<Region>();
  const AddressGrant grant = take_addresses(
      ledger_.call(), ledger_.traits,
      {use_, page_bytes_, align_up(needed, page_bytes_), wanted, pages_.size() * page_bytes_});
  region->base = grant.base;
  region->size = grant.size;
  return *regions_.emplace_back(std::move(region));
}

bool PageTable::clear_region(Region& region, const Order& order) noexcept {
  for (std::size_t slot = 0; slot < region.slots.size(); ++slot) {
    if (region.page_at(slot) == nullptr) continue;
    if (!order.is_over(region.slots[slot].last_use) || !unmap_stale({&region, slot})) return false;
  }
  return true;
}

void PageTable::remove_region(const Region& region) noexcept {
  return_addresses(ledger_.call(), ledger_.traits, use_, {region.base, region.size});
  std::erase_if(regions_, [&](const auto& each) { return each.get() == &region; });
}

void PageTable::map_missing(Region& region, std::size_t first, std::vector<Page*>& pages,
                            const std::vector<Page*>& spare) {
  region.slots.resize(std::max(region.slots.size(), first + pages.size()));
  filled_.clear();
  filled_.reserve(pages.size());
  const std::size_t old_pages = pages_.size();
  try {
    for (std::size_t offset = 0; offset < pages.size(); ++offset) {
      if (pages[offset] != nullptr) continue;
      const std::size_t slot = first + offset;
      if (region.is_stale(slot) && !unmap_stale({&region, slot})) {
        throw DeviceError("a page of " + describe_bytes(page_bytes_) + " could not be unmapped", 0);
      }
      Page& page = filled_.size() < spare.size() ? *spare[filled_.size()] : create_page();
      page.places.reserve(page.places.size() + 1);
      ledger_.call().map(address_of({&region, slot}), page_bytes_, page.handle);
      pages[offset] = &page;
      filled_.push_back(slot);
    }
  } catch (...) {
    for (const std::size_t slot : filled_) unmap({&region, slot});
    while (pages_.size() > old_pages) release(*pages_.back());
    throw;
  }
}

void PageTable::settle(Page& page, Place place, Stamp last_use) noexcept {
  const Place old = std::exchange(page.home, place);
  ++ledger_.layout_changes;
  if (slot_at(place).page != nullptr) {
    --stale_count_;
  } else {
    const auto is_lower = [&](Place other) { return address_of(other) < address_of(place); };
    page.places.insert(std::partition_point(page.places.begin(), page.places.end(), is_lower),
                       place);
  }
  slot_at(place).reset(&page);
  mark_away(place, place != page.places.front());
  if (old.region == nullptr) return;
  mark_away(old, false);
  if (ledger_.traits.aliasing) {
    make_stale(old, page, last_use);
  } else {
    unmap(old);
    forget(page, old);
  }
}

void PageTable::gather_roots(Region& region, std::span<Page* const> pages,
                             const Order& order) noexcept {
  const auto can_give_way = [&](std::size_t slot) {
    return region.is_alias(slot) && region.is_stale(slot) &&
           order.is_over(region.slots[slot].last_use);
  };
  const std::size_t count = pages_.size();
  std::size_t slot = 0;
  for (Page* page : pages) {
    const Place root = page->places.front();
    if (root.region != &region || root.slot < count) continue;
    while (slot < count && !can_give_way(slot)) ++slot;
    if (slot == count || !move_root(*page, {&region, slot})) return;
  }
}

bool PageTable::move_root(Page& page, Place place) noexcept {
  try {
    page.places.reserve(page.places.size() + 1);
    if (!unmap_stale(place)) return false;
    ledger_.call().map(address_of(place), page_bytes_, page.handle);
  } catch (...) {
    return false;  // The page serves with the root that it has.
  }
  page.places.insert(page.places.begin(), place);
  make_stale(place, page, {});
  mark_away(page.home, true);
  ++ledger_.page_moves;
  return true;
}

void PageTable::make_stale(Place place, Page& page, Stamp last_use) noexcept {
  Slot& slot = slot_at(place);
  slot.reset(&page);
  slot.last_use = last_use;
  slot.stale_since = ++stale_clock_;
  ++stale_count_;
}

void PageTable::prune(const Order& order) noexcept {
  const std::size_t bound = kStaleAlways + kStalePerPage * pages_.size();
  if (stale_count_ <= bound) return;
  const std::size_t target = bound - bound / 4;
  for (const auto& region : regions_) {
    for (std::size_t slot = region->slots.size(); slot-- > 0 && stale_count_ > target;) {
      // At most `target` slots went stale more lately than this, so enough are older.
      const Slot& stale = region->slots[slot];
      if (region->is_stale(slot) && region->is_alias(slot) &&
          stale.stale_since + target <= stale_clock_ && order.is_over(stale.last_use)) {
        unmap_stale({region.get(), slot});
      }
    }
  }
}

bool PageTable::is_overgrown() const noexcept {
  return stale_count_ > kOvergrownFrom + kOvergrownFactor * kStalePerPage * pages_.size();
}

bool PageTable::unmap_everywhere(Page& page, const Order& order) noexcept {
  while (page.places.size() > 1) {
    const Place stale = any_alias_of(page);
    if (!order.is_over(slot_at(stale).last_use) || !unmap_stale(stale)) return false;
  }
  if (!page.is_absent && !unmap(page.home)) return false;
  slot_at(page.home).reset(nullptr);
  return true;
}

void PageTable::release(Page& page) noexcept {
  if (!page.is_absent) ledger_.call().release_page(page.handle);
  const std::size_t position = page.position;
  std::swap(pages_[position], pages_.back());
  pages_[position]->position = position;
  pages_.pop_back();
}

bool PageTable::unmap_aliases(Page& page) noexcept {
  while (page.places.size() > 1) {
    if (!unmap_stale(any_alias_of(page))) return false;
  }
  return true;
}

bool PageTable::evict(Page& page) noexcept {
  if (page.is_absent || !unmap_aliases(page) || !unmap(page.home)) return false;
  ledger_.call().release_page(page.handle);
  page.is_absent = true;
  return true;
}

void PageTable::restore(Page& page) {
  page.handle = ledger_.call().create_page(page_bytes_);
  try {
    ledger_.call().map(home_of(page), page_bytes_, page.handle);
  } catch (...) {
    ledger_.call().release_page(page.handle);
    throw;
  }
  page.is_absent = false;
}

Page& PageTable::create_page() {
  if (pages_.size() == pages_.capacity()) pages_.reserve(2 * pages_.size() + 1);
  auto page = std::make_unique<Page>();
  page->handle = ledger_.call().create_page(page_bytes_);
  page->position = pages_.size();
  return *pages_.emplace_back(std::move(page));
}

bool PageTable::unmap(Place place) noexcept {
  return ledger_.call().unmap(address_of(place), page_bytes_);
}

bool PageTable::unmap_stale(Place place) noexcept {
  if (!unmap(place)) return false;
  forget(*slot_at(place).page, place);
  --stale_count_;
  return true;
}

void PageTable::forget(Page& page, Place place) noexcept {
  std::erase(page.places, place);
  slot_at(place).reset(nullptr);
  mark_away(page.home, page.home != page.places.front());
}

}  // namespace memlane::detail
