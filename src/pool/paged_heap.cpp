#include "pool/paged_heap.hpp"

#include <algorithm>
#include <new>

namespace memlane::detail {
namespace {

bool holds_no_block(const Region& region) noexcept {
  const Block* block = region.first;
  while (block != nullptr && block->state != BlockState::taken) block = block->after;
  return block == nullptr;
}

}  // namespace

PagedHeap::PagedHeap(Ledger& ledger, std::size_t page_bytes, std::size_t region_bytes, bool movable,
                     AddressUse use)
    : Heap(ledger, page_bytes),
      region_bytes_(region_bytes),
      mobility_(!movable                 ? Mobility::fixed
                : ledger.traits.aliasing ? Mobility::at_once
                                         : Mobility::when_over),
      table_(ledger, page_bytes, use) {}

PagedHeap::~PagedHeap() {
  drop_absent(absent_);
  drop_reserved(reserved());
}

Plan PagedHeap::plan(Extent extent, std::size_t room, const Order& order, Patience patience) {
  if (table_.is_overgrown()) table_.prune(order);
  const Mobility mobility = table_.is_overgrown() ? Mobility::fixed : mobility_;
  while (true) {
    placement_.survey(extent.size, mobility, order, patience);
    if (const auto window = placement_.choose(extent, room / page_bytes_, order)) {
      return {extent, window, window->growth * page_bytes_, window->missing * page_bytes_};
    }
    // Only pages that may move may go unasked: a graph can use the idle ones of its heap again.
    if (mobility_ != Mobility::fixed && are_addresses_rationed(ledger_.traits)) {
      release_unused_regions(order);
    }
    add_region(extent.padded());
  }
}

void PagedHeap::add_region(std::size_t needed) {
  ranges_.reserve(1, nullptr);
  const auto& regions = table_.regions();
  const std::size_t wanted = regions.empty() ? region_bytes_ : 2 * regions.back()->size;
  Region& region = table_.add_region(needed, std::min(wanted, SizeIndex::kSizeBound / 2));
  region.heap = this;
  ranges_.put_gap(ranges_.add_region(region));
}

void PagedHeap::release_unused_regions(const Order& order) {
  collect(order);
  placement_.survey(page_bytes_, Mobility::when_over, order, Patience::none);
  leaving_ = placement_.highest_pages(SIZE_MAX);
  for (const auto& region : table_.regions()) {
    if (holds_no_block(*region)) continue;
    std::erase_if(leaving_, [&](const Page* page) { return page->home.region == region.get(); });
  }
  release_leaving(order);
}

void PagedHeap::remove_empty_regions(const Order& order) noexcept {
  for (std::size_t index = table_.regions().size(); index-- > 0;) {
    Region& region = *table_.regions()[index];
    const bool is_one_gap = region.first->state == BlockState::gap && region.first->is_alone();
    if (!is_one_gap || !table_.clear_region(region, order)) continue;
    ranges_.remove_region(region);
    table_.remove_region(region);
  }
}

Block* PagedHeap::commit(const Plan& plan, Allowance allowance, Order& order) {
  const Window& window = *plan.window;
  Region& region = *window.from->region;
  const std::size_t first_slot = placement_.slot_of(region, window.address);
  const std::size_t created =
      std::min(window.missing, std::max(allowance.freely, plan.growth) / page_bytes_);
  placement_.claim(window, plan.extent, window_pages_);
  const std::vector<Page*>& spare = placement_.spare_pages(window.missing - created);

  // Pages come back to stale slots, or move to missing ones. Their history comes with them.
  leaving_ = spare;
  for (std::size_t offset = 0; offset < window_pages_.size(); ++offset) {
    Page* page = window_pages_[offset];
    if (page != nullptr && region.is_stale(first_slot + offset)) leaving_.push_back(page);
  }
  if (!follow(*window.from, window.address, window.address + plan.extent.size, order)) {
    return nullptr;
  }
  for (const Page* page : leaving_) {
    const Address home = table_.home_of(*page);
    if (!follow(*page->holder, home, home + page_bytes_, order)) return nullptr;
  }

  ranges_.reserve(2 * leaving_.size() + 4, &order.timeline());
  const bool aliases = mobility_ == Mobility::at_once;
  if (aliases && !leaving_.empty()) placement_.remember(window, window_pages_);
  table_.map_missing(region, first_slot, window_pages_, spare);

  // Nothing fails from here on.
  add_reserved(created * page_bytes_);
  ledger_.page_moves += spare.size();
  const std::span<Page* const> own_pages = without_shared_ends(window, plan.extent);
  const Stamp history = order.take_history();
  Block& block = take_window(window, plan.extent, history);
  for (std::size_t offset = 0; offset < window_pages_.size(); ++offset) {
    Page& page = *window_pages_[offset];
    if (!region.is_home_of(page, first_slot + offset)) {
      table_.settle(page, {&region, first_slot + offset}, history);
    }
  }
  if (aliases) table_.gather_roots(region, own_pages, order);
  table_.prune(order);
  return &block;
}

std::span<Page* const> PagedHeap::without_shared_ends(const Window& window,
                                                      Extent extent) const noexcept {
  const Region& region = *window.from->region;
  const auto is_shared = [&](const Page* page, Address edge) {
    return edge % page_bytes_ != 0 && region.is_home_of(*page, placement_.slot_of(region, edge));
  };
  std::span<Page* const> pages = window_pages_;
  if (is_shared(pages.front(), window.address)) pages = pages.subspan(1);
  if (!pages.empty() && is_shared(pages.back(), window.address + extent.size)) {
    pages = pages.first(pages.size() - 1);
  }
  return pages;
}

Block& PagedHeap::take_window(const Window& window, Extent extent, Stamp history) noexcept {
  // A slot at either end that gains a page brings the rest of that page with it.
  const Region& region = *window.from->region;
  const Address end = window.address + extent.size;
  const auto gains_page = [&](const Page* page, Address inside) {
    return !region.is_home_of(*page, placement_.slot_of(region, inside));
  };
  const Address outer_begin = gains_page(window_pages_.front(), window.address)
                                  ? align_down(window.address, page_bytes_)
                                  : window.address;
  const Address outer_end =
      gains_page(window_pages_.back(), end - 1) ? align_up(end, page_bytes_) : end;

  // Every cut comes before any join, because the plan points at blocks that a join could remove.
  Block& first = *ranges_.cut(*window.from, outer_begin);
  ranges_.cut(first, outer_end);
  cut_homes();
  Block& outer = ranges_.fuse(first, outer_end);
  vacate_homes();

  outer.stamp = history;
  Block& block =
      outer_begin == window.address ? outer : ranges_.store().split(outer, window.address);
  if (end != outer_end) ranges_.put(ranges_.store().split(block, end), history);
  if (&block != &outer) ranges_.put(outer, history);
  return block;
}

void PagedHeap::cut_homes() noexcept {
  // From the top down, so that no cut has to walk over the pieces that earlier ones made.
  std::sort(leaving_.begin(), leaving_.end(),
            [](const Page* left, const Page* right) { return left->home.slot > right->home.slot; });
  for (Page* page : leaving_) {
    const Address home = table_.home_of(*page);
    page->holder = ranges_.cut(*page->holder, home);
    ranges_.cut(*page->holder, home + page_bytes_);
  }
}

void PagedHeap::vacate_homes() noexcept {
  for (const Page* page : leaving_) {
    ranges_.put_gap(ranges_.fuse(*page->holder, page->holder->address + page_bytes_));
  }
}

void PagedHeap::send_back(Block& block, Address begin, Address end) noexcept {
  Region& region = *block.region;
  const std::size_t first = placement_.slot_of(
      region, std::max(align_up(block.address, page_bytes_), align_down(begin, page_bytes_)));
  const std::size_t last =
      placement_.slot_of(region, std::min(block.end(), align_up(end, page_bytes_)));
  returns_.clear();
  try {
    for (std::size_t slot = last; slot-- > first;) {
      if (!region.slots[slot].is_away) continue;
      const Place to = region.slots[slot].page->places.front();
      Return* run = returns_.empty() ? nullptr : &returns_.back();
      if (run != nullptr && run->first_slot == slot + 1 &&
          run->to == Place{to.region, to.slot + 1}) {
        *run = {slot, run->count + 1, to};
      } else {
        returns_.push_back({slot, 1, to});
      }
    }
    ranges_.reserve(4 * returns_.size(), nullptr);
  } catch (const std::bad_alloc&) {
    return;  // The pages serve as well where they are.
  }

  const Stamp history = block.stamp;
  const auto isolate = [&](Block& from, Place place, std::size_t count) -> Block& {
    const Address start = table_.address_of(place);
    Block& part = *ranges_.cut(from, start);
    ranges_.cut(part, start + count * page_bytes_);
    return ranges_.fuse(part, start + count * page_bytes_);
  };
  // From the top down, so that `block` stays what is left below.
  for (const Return& run : returns_) {
    ranges_.put_gap(isolate(block, {&region, run.first_slot}, run.count));
  }
  for (const Return& run : returns_) {
    ranges_.put(isolate(ranges_.gap_at(table_.address_of(run.to)), run.to, run.count), history);
    for (std::size_t offset = 0; offset < run.count; ++offset) {
      table_.settle(*region.slots[run.first_slot + offset].page,
                    {run.to.region, run.to.slot + offset}, history);
    }
  }
}

void PagedHeap::release_idle(std::size_t bytes, const Order& order) {
  collect(order);
  placement_.survey(page_bytes_, Mobility::when_over, order, Patience::none);
  leaving_ = placement_.highest_pages(bytes / page_bytes_ + (bytes % page_bytes_ != 0 ? 1 : 0));
  release_leaving(order);
}

void PagedHeap::list_mapped(std::vector<Interval>& ranges) const {
  for (const auto& region : table_.regions()) {
    bool is_in_run = false;
    for (std::size_t slot = 0; slot != region->slots.size(); ++slot) {
      const Page* page = region->page_at(slot);
      const bool is_mapped = page != nullptr && !page->is_absent && region->is_home_of(*page, slot);
      const Address address = region->base + slot * page_bytes_;
      if (is_mapped && !is_in_run) ranges.push_back({address, address});
      if (is_mapped) ranges.back().end += page_bytes_;
      is_in_run = is_mapped;
    }
  }
}

void PagedHeap::release_leaving(const Order& order) {
  ranges_.reserve(2 * leaving_.size(), nullptr);
  std::erase_if(leaving_, [&](Page* page) { return !table_.unmap_everywhere(*page, order); });
  cut_homes();
  vacate_homes();
  const auto absent = static_cast<std::size_t>(std::ranges::count_if(leaving_, &Page::is_absent));
  for (Page* page : leaving_) table_.release(*page);
  drop_absent(absent * page_bytes_);
  drop_reserved((leaving_.size() - absent) * page_bytes_);
  // An empty region is a place for moved pages to stay mapped, unless addresses are rationed.
  if (reserved() == 0 || are_addresses_rationed(ledger_.traits)) remove_empty_regions(order);
}

Block& PagedHeap::grow(Block* block, std::size_t size) {
  if (table_.regions().empty()) add_region(std::max(size, least_region_bytes_));
  Region& region = *table_.regions().front();
  Block& next = block != nullptr ? *block->after : *region.first;
  const std::size_t first_slot = placement_.slot_of(region, next.address);
  window_pages_.clear();
  for (std::size_t slot = first_slot; slot < size / page_bytes_; ++slot) {
    window_pages_.push_back(region.page_at(slot));  // One that a shrink could not unmap is there.
  }
  ranges_.reserve(1, nullptr);
  table_.map_missing(region, first_slot, window_pages_, {});

  std::size_t created = 0;
  for (std::size_t offset = 0; offset < window_pages_.size(); ++offset) {
    if (region.page_at(first_slot + offset) != nullptr) continue;
    table_.settle(*window_pages_[offset], {&region, first_slot + offset}, {});
    ++created;
  }
  add_reserved(created * page_bytes_);
  ranges_.cut(next, region.base + size);
  ranges_.fuse(next, region.base + size);
  if (block == nullptr) return next;
  ranges_.store().join_next(*block);
  return *block;
}

void PagedHeap::shrink(Block& block, std::size_t size, const Order& order) {
  ranges_.reserve(1, nullptr);
  ranges_.put(ranges_.store().split(block, block.address + size), {});
  try {
    release_idle(reserved(), order);
  } catch (const std::bad_alloc&) {
    // The block has shrunk, and its pages go with a later trim.
  }
}

void PagedHeap::evict(Page& page) noexcept {
  if (!table_.evict(page)) return;
  absent_ += page_bytes_;
  ledger_.absent += page_bytes_;
  ledger_.drop_reserved(page_bytes_);
}

void PagedHeap::restore(Page& page) {
  table_.restore(page);
  absent_ -= page_bytes_;
  ledger_.absent -= page_bytes_;
  ledger_.add_reserved(page_bytes_);
}

std::vector<Address> PagedHeap::release_absent(const Timeline& pause, const Order& order) {
  collect(order);
  leaving_.clear();
  std::vector<Address> addresses;
  ranges_.for_each_anchor(page_bytes_, [&](Block& block) {
    if (block.state != BlockState::free || block.stamp.timeline != &pause) return;
    for (Address at = align_up(block.address, page_bytes_); at + page_bytes_ <= block.end();
         at += page_bytes_) {
      Page* page = block.region->page_at(placement_.slot_of(*block.region, at));
      if (!page->is_absent) continue;
      page->holder = &block;
      leaving_.push_back(page);
      addresses.push_back(at);
    }
  });
  release_leaving(order);
  return addresses;
}

void PagedHeap::drop_absent(std::size_t bytes) noexcept {
  absent_ -= bytes;
  ledger_.absent -= bytes;
  reserved_ -= bytes;
}

}  // namespace memlane::detail
