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

}  // namespace

PageTable::~PageTable() {
  for (const auto& region : regions_) {
    for (std::size_t slot = 0; slot < region->slots.size(); ++slot) {
      if (region->page_at(slot) != nullptr) unmap(*region, slot);
    }
  }
  while (!pages_.empty()) release(*pages_.back());
  remove_regions();
}

Region& PageTable::add_region(std::size_t needed, std::size_t wanted) {
  regions_.reserve(regions_.size() + 1);
  auto region = std::make_unique<Region>();
  needed = align_up(needed, page_bytes_);
  for (std::size_t size = std::max(needed, wanted); region->base == 0; size /= 2) {
    region->size = std::max(needed, align_up(size, page_bytes_));
    try {
      region->base = ledger_.call().reserve(region->size, page_bytes_);
    } catch (const OutOfMemory&) {
      if (region->size == needed) throw;
    }
  }
  return *regions_.emplace_back(std::move(region));
}

void PageTable::remove_regions() noexcept {
  for (const auto& region : regions_) ledger_.call().unreserve(region->base, region->size);
  regions_.clear();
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
      if (region.is_stale(slot) && !unmap_stale(region, slot)) {
        throw DeviceError("a page of " + describe_bytes(page_bytes_) + " could not be unmapped", 0);
      }
      Page& page = filled_.size() < spare.size() ? *spare[filled_.size()] : create_page();
      ledger_.call().map(address_of(region, slot), page_bytes_, page.handle);
      pages[offset] = &page;
      filled_.push_back(slot);
    }
  } catch (...) {
    for (const std::size_t slot : filled_) unmap(region, slot);
    while (pages_.size() > old_pages) release(*pages_.back());
    throw;
  }
}

void PageTable::settle(Page& page, Region& region, std::size_t slot, Stamp last_use) noexcept {
  if (region.page_at(slot) != nullptr) --stale_count_;
  if (page.region != nullptr && ledger_.traits.aliasing) {
    page.region->slots[page.slot] = {&page, last_use, ++stale_clock_};
    ++stale_count_;
  } else if (page.region != nullptr) {
    unmap(*page.region, page.slot);
    page.region->slots[page.slot] = {};
  }
  region.slots[slot] = {&page, {}, 0};
  page.region = &region;
  page.slot = slot;
}

template <typename Visit>
void PageTable::for_each_stale(Visit visit) {
  if (stale_count_ == 0) return;
  for (const auto& region : regions_) {
    for (std::size_t slot = 0; slot < region->slots.size(); ++slot) {
      if (region->is_stale(slot)) visit(*region, slot);
    }
  }
}

void PageTable::prune(const Order& order) noexcept {
  const std::size_t bound = kStaleAlways + kStalePerPage * pages_.size();
  if (stale_count_ <= bound) return;
  // Fewer slots than this went stale lately, so the rest is at least a quarter of them all.
  const std::uint64_t cutoff = stale_clock_ - bound * 3 / 4;
  for_each_stale([&](Region& region, std::size_t slot) {
    const Slot& stale = region.slots[slot];
    if (stale_count_ > bound * 3 / 4 && stale.stale_since <= cutoff &&
        order.is_over(stale.last_use)) {
      unmap_stale(region, slot);
    }
  });
}

void PageTable::unmap_everywhere(std::vector<Page*>& pages, const Order& order) noexcept {
  for (Page* page : pages) page->is_leaving = true;
  for_each_stale([&](Region& region, std::size_t slot) {
    Page& page = *region.slots[slot].page;
    page.is_leaving =
        page.is_leaving && order.is_over(region.slots[slot].last_use) && unmap_stale(region, slot);
  });
  std::erase_if(pages, [&](Page* page) {
    if (!std::exchange(page->is_leaving, false) || !unmap(*page->region, page->slot)) return true;
    page->region->slots[page->slot] = {};
    return false;
  });
}

void PageTable::release(Page& page) noexcept {
  ledger_.call().release_page(page.handle);
  const std::size_t position = page.position;
  std::swap(pages_[position], pages_.back());
  pages_[position]->position = position;
  pages_.pop_back();
}

Page& PageTable::create_page() {
  if (pages_.size() == pages_.capacity()) pages_.reserve(2 * pages_.size() + 1);
  auto page = std::make_unique<Page>();
  page->handle = ledger_.call().create_page(page_bytes_);
  page->position = pages_.size();
  return *pages_.emplace_back(std::move(page));
}

bool PageTable::unmap(Region& region, std::size_t slot) noexcept {
  return ledger_.call().unmap(address_of(region, slot), page_bytes_);
}

bool PageTable::unmap_stale(Region& region, std::size_t slot) noexcept {
  if (!unmap(region, slot)) return false;
  region.slots[slot] = {};
  --stale_count_;
  return true;
}

}  // namespace memlane::detail
