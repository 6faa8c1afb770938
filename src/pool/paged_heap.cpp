#include "pool/paged_heap.hpp"

#include <algorithm>

namespace memlane::detail {

PagedHeap::PagedHeap(Ledger& ledger, std::size_t page_bytes, std::size_t region_bytes,
                     bool movable) noexcept
    : Heap(ledger, page_bytes),
      page_bytes_(page_bytes),
      region_bytes_(region_bytes),
      mobility_(!movable                 ? Mobility::fixed
                : ledger.traits.aliasing ? Mobility::at_once
                                         : Mobility::when_over),
      table_(ledger, page_bytes) {}

PagedHeap::~PagedHeap() { drop_reserved(reserved()); }

Plan PagedHeap::plan(Extent extent, std::size_t room, const Order& order, Patience patience) {
  while (true) {
    placement_.survey(extent.size, mobility_, order, patience);
    if (const auto window = placement_.choose(extent, room / page_bytes_, order)) {
      return {extent, window, window->growth * page_bytes_};
    }
    add_region(extent);
  }
}

void PagedHeap::add_region(Extent extent) {
  ranges_.reserve(1, nullptr);
  const auto& regions = table_.regions();
  const std::size_t wanted = regions.empty() ? region_bytes_ : 2 * regions.back()->size;
  Region& region = table_.add_region(extent.padded(), std::min(wanted, SizeIndex::kSizeBound / 2));
  region.heap = this;
  ranges_.put_gap(ranges_.add_region(region));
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
  table_.map_missing(region, first_slot, window_pages_, spare);

  // Nothing fails from here on.
  add_reserved(created * page_bytes_);
  ledger_.page_moves += spare.size();
  const Stamp history = order.take_history();
  Block& block = take_window(window, plan.extent, history);
  for (std::size_t offset = 0; offset < window_pages_.size(); ++offset) {
    Page& page = *window_pages_[offset];
    if (!region.is_home_of(page, first_slot + offset)) {
      table_.settle(page, region, first_slot + offset, history);
    }
  }
  table_.prune(order);
  return &block;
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
  if (end != outer_end) ranges_.put(ranges_.store().split(block, end), history, false);
  if (&block != &outer) ranges_.put(outer, history, false);
  return block;
}

void PagedHeap::cut_homes() noexcept {
  // From the top down, so that no cut has to walk over the pieces that earlier ones made.
  std::sort(leaving_.begin(), leaving_.end(),
            [](const Page* left, const Page* right) { return left->slot > right->slot; });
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

void PagedHeap::release_idle(std::size_t bytes, const Order& order) {
  collect(order);
  placement_.survey(page_bytes_, Mobility::when_over, order, Patience::none);
  leaving_ = placement_.spare_pages(bytes / page_bytes_ + (bytes % page_bytes_ != 0 ? 1 : 0));
  ranges_.reserve(2 * leaving_.size(), nullptr);
  table_.unmap_everywhere(leaving_, order);
  cut_homes();
  vacate_homes();
  for (Page* page : leaving_) table_.release(*page);
  drop_reserved(leaving_.size() * page_bytes_);
  if (reserved() != 0) return;
  for (const auto& region : table_.regions()) ranges_.remove_region(*region);
  table_.remove_regions();
}

}  // namespace memlane::detail
