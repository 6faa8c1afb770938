// The traffic between the heaps and the streams' caches.
#include <algorithm>
#include <iterator>
#include <mutex>
#include <utility>

#include "pool/stock.hpp"

namespace memlane::detail {
namespace {

/// The cache's lock is held.
void collect_finished(StreamCache& cache, const Order& order) {
  cache.collect([&](const Stamp& use) { return order.is_over(use); });
}

}  // namespace

Block* Stock::take_small(Lane& lane, Extent extent, std::size_t requested, Order& order) {
  std::size_t segment_bytes = 0;
  {
    const std::lock_guard guard(lane.cache.lock());
    collect_finished(lane.cache, order);
    if (Block* block = lane.cache.allocate(extent, requested)) return block;
    segment_bytes = lane.cache.segment_size_for(extent);
  }
  Block* block =
      take_with_new_segment(lane, segment_bytes, extent, requested, order, Effort::ordinary);
  if (block == nullptr) {
    block = take_with_new_segment(lane, extent.size, extent, requested, order, Effort::utmost);
  }
  return block != nullptr ? block : take_from_any_cache(lane, extent, requested, order);
}

Block* Stock::take_with_new_segment(Lane& lane, std::size_t segment_bytes, Extent extent,
                                    std::size_t requested, Order& order, Effort effort) {
  Block* segment = take(main, main.small_heap(), {segment_bytes, extent.alignment}, order, effort);
  if (segment == nullptr) return nullptr;
  const std::lock_guard guard(lane.cache.lock());
  try {
    lane.cache.prepare_for_segment();
    segments_.emplace(segment->address, Segment{segment, &lane});
  } catch (...) {
    segment->region->heap->ranges().put(*segment, segment->stamp);
    throw;
  }
  segment_bytes_ += segment->size;
  peak_segment_bytes_ = std::max(peak_segment_bytes_, segment_bytes_);
  Block& whole = lane.cache.add_segment(segment->address, segment->size, segment->stamp.tick);
  return &lane.cache.allocate_from(whole, extent, requested);
}

Block* Stock::take_from_any_cache(Lane& lane, Extent extent, std::size_t requested, Order& order) {
  {
    // Blocks that other streams still use become this stream's again once it has waited for them.
    const std::lock_guard guard(lane.cache.lock());
    lane.cache.collect([&](const Stamp& use) {
      if (!order.allows(use, Patience::late)) return false;
      order.follow(use);
      lane.cache.note_work(order.take_history().tick);
      return true;
    });
  }
  for (Lane& other : lanes_.all()) {
    const std::lock_guard guard(other.cache.lock());
    collect_finished(other.cache, order);
    Block* block = other.cache.search(extent);
    const Stamp last_use{&other.timeline, other.cache.tick()};
    if (block == nullptr || !order.allows(last_use, Patience::late)) continue;
    order.follow(last_use);
    return &other.cache.allocate_from(*block, extent, requested);
  }
  return nullptr;
}

std::vector<Interval> Stock::segments() const {
  std::vector<Interval> ranges;
  for (const auto& [address, each] : segments_) ranges.push_back({address, each.block->end()});
  return ranges;
}

Lane* Stock::lane_at(Address address) const noexcept {
  const auto above = segments_.upper_bound(address);
  if (above == segments_.begin()) return nullptr;
  const Segment& segment = std::prev(above)->second;
  return address < segment.block->end() ? segment.lane : nullptr;
}

void Stock::take_back_segments(Lane& lane, const Order& order, bool prompt) {
  StreamCache& cache = lane.cache;
  const std::lock_guard guard(cache.lock());
  collect_finished(cache, order);
  if (!cache.has_empty_segment()) return;
  // One event serves all the frees that emptied these segments.
  Stamp stamp{&lane.timeline, cache.tick()};
  if (is_known_over(stamp)) {
    stamp = {};
  } else if (prompt) {
    stamp.tick = std::max(stamp.tick, lane.timeline.latest_tick(true));
  }
  main.for_each_heap([&](Heap& heap) { heap.ranges().reserve(0, stamp.timeline); });
  while (cache.has_empty_segment()) {
    Block& block = *segments_.extract(cache.remove_empty_segment()).mapped().block;
    segment_bytes_ -= block.size;
    block.region->heap->free(block, stamp);
  }
}

void Stock::take_back_all_segments(const Order& order) {
  for (Lane& lane : lanes_.all()) take_back_segments(lane, order, false);
}

}  // namespace memlane::detail
