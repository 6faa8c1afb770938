#include "pool/cache_segments.hpp"

#include <algorithm>
#include <iterator>
#include <mutex>

#include "base/invariant.hpp"

namespace memlane::detail {

Block& CacheSegments::add(StreamContext& context, Block& segment) {
  try {
    context.cache.prepare_for_segment();
    segments_.emplace(segment.address, Segment{&segment, &context});
  } catch (...) {
    segment.region->heap->blocks().put(segment, segment.stamp);
    throw;
  }
  bytes_ += segment.size;
  if (!heaps_.of(&context).is_fine(segment.region->heap)) {
    borrowed_bytes_ += segment.size;
    hint_.count_segment(segment, 1);
  }
  peak_bytes_ = std::max(peak_bytes_, bytes_);
  return context.cache.add_segment(segment.address, segment.size, segment.stamp.tick);
}

void CacheSegments::take_back(StreamContext& context, const ReuseCheck& reuse, bool prompt) {
  StreamCache& cache = context.cache;
  const std::lock_guard cache_lock(cache.lock());
  cache.collect([&](const Stamp& use) { return reuse.is_over(use); });
  if (!cache.has_empty_segment()) return;
  // One event serves all the frees that emptied these segments.
  Stamp stamp{&context.timeline, cache.tick()};
  if (is_known_over(stamp)) {
    stamp = {};
  } else if (prompt) {
    stamp.tick = std::max(stamp.tick, context.timeline.latest_tick(true));
  }
  heaps_.for_each_heap([&](Heap& heap) { heap.blocks().reserve(0, stamp.timeline); });
  while (cache.has_empty_segment()) {
    Block& block = *segments_.extract(cache.remove_empty_segment()).mapped().block;
    bytes_ -= block.size;
    if (!heaps_.of(&context).is_fine(block.region->heap)) {
      borrowed_bytes_ -= block.size;
      hint_.count_segment(block, -1);
    }
    block.region->heap->free(block, stamp);
  }
}

void CacheSegments::take_back_all(const ReuseCheck& reuse) {
  for (StreamContext& context : contexts_.all()) take_back(context, reuse, false);
}

StreamContext* CacheSegments::context_at(Address address) const noexcept {
  const auto above = segments_.upper_bound(address);
  if (above == segments_.begin()) return nullptr;
  const Segment& segment = std::prev(above)->second;
  return address < segment.block->end() ? segment.context : nullptr;
}

std::vector<AddressRange> CacheSegments::ranges() const {
  std::vector<AddressRange> all;
  all.reserve(segments_.size());
  for (const auto& [address, each] : segments_) all.push_back({address, each.block->end()});
  return all;
}

void CacheSegments::validate() const {
  std::size_t in_caches = 0;
  for (StreamContext& context : contexts_.all()) {
    const std::lock_guard cache_lock(context.cache.lock());
    context.cache.validate();
    in_caches += context.cache.segment_bytes();
    context.cache.for_each_live([&](const Block& block) {
      require_invariant(context_at(block.address) == &context,
                        "a small block lies in a segment of its cache");
    });
  }
  require_invariant(in_caches == bytes_, "the caches hold just the segments that they were given");
  for (const auto& [address, each] : segments_) {
    require_invariant(each.block->state == BlockState::taken, "a segment is taken from its heap");
  }
}

}  // namespace memlane::detail
