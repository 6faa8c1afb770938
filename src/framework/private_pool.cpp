#include "framework/private_pool.hpp"

#include <algorithm>

#include "device/uncaptured_event.hpp"
#include "pool/block.hpp"
#include "pool/residency.hpp"

namespace memlane::detail::framework {
namespace {

/// A GPU's smallest page, so that no two segments share one.
constexpr std::size_t kSegmentGrain = 2 * kMiB;

std::optional<Range> best_unpaused_fit(FreeRanges& free, std::size_t size) {
  std::vector<Range> paused;
  std::optional<Range> fit = free.best_fit(size);
  for (; fit && is_paused({fit->address, fit->end()}); fit = free.best_fit(size)) {
    paused.push_back(*fit);
    free.take(*fit);
  }
  for (const Range& range : paused) free.put(range);
  return fit;
}

}  // namespace

Shelf& PrivatePool::shelf(ShelfKey key, NativeStream stream) {
  Shelf& shelf = shelves_[key];
  shelf.stream = stream;
  shelf.is_small = key.second;
  return shelf;
}

std::optional<Range> PrivatePool::take(ShelfKey key, std::size_t size) {
  settle();
  const auto shelf = shelves_.find(key);
  if (shelf == shelves_.end()) return std::nullopt;
  std::optional<Range> block = best_unpaused_fit(shelf->second.free, size);
  if (!block) return std::nullopt;
  if (splits) block->size = size;
  const auto& segments = shelf->second.segments;
  for (auto segment = std::prev(segments.upper_bound(block->address));
       segment != segments.end() && segment->first < block->end(); ++segment) {
    sublets_[segment->first].insert(current_origin().scope);
  }
  shelf->second.free.take(*block);
  return block;
}

void PrivatePool::put(ShelfKey key, Range block, std::vector<Stream> streams) {
  Held held{key, block, std::move(streams), {}};
  if (is_over(held)) return shelves_.at(key).free.put(block);
  held_.push_back(std::move(held));
}

bool PrivatePool::is_over(Held& held) noexcept {
  try {
    for (std::size_t at = held.unfenced.size(); at-- > 0;) {
      std::optional<Event> fence = record_unless_capturing(held.unfenced[at]);
      if (!fence) continue;
      held.fences.push_back(std::move(*fence));
      held.unfenced.erase(held.unfenced.begin() + static_cast<std::ptrdiff_t>(at));
    }
    return held.unfenced.empty() && std::all_of(held.fences.begin(), held.fences.end(),
                                                [](const Event& fence) { return fence.ready(); });
  } catch (...) {
    return false;  // Nothing proves the work over.
  }
}

void PrivatePool::settle() noexcept {
  std::erase_if(held_, [&](Held& held) {
    if (!is_over(held)) return false;
    try {
      shelves_.at(held.key).free.put(held.block);
    } catch (const std::bad_alloc&) {
      // The block is lost, which is safe.
    }
    return true;
  });
}

void PrivatePool::list_fences(std::vector<Event>& fences) const {
  for (const Held& held : held_)
    fences.insert(fences.end(), held.fences.begin(), held.fences.end());
}

bool PrivatePool::joins(const Shelf& shelf, Address start) const noexcept {
  // Free bytes that are joined to paused ones cannot be taken.
  return joins_segments_ && splits && !shelf.is_small &&
         !(is_anything_paused() && is_paused({start - shelf.free.size_before(start), start}));
}

std::size_t PrivatePool::segment_size_for(const Shelf& shelf, std::size_t size, bool extend) const {
  const std::size_t at_hand =
      extend && joins(shelf, shelf.newest_end) ? shelf.free.size_before(shelf.newest_end) : 0;
  return align_up(size - std::min(at_hand, size - 1), kSegmentGrain);
}

void PrivatePool::add_segment(Shelf& shelf, Range segment) {
  if (!joins(shelf, segment.address)) shelf.free.add_wall(segment.address);
  shelf.segments.emplace(segment.address, Shelf::Segment{segment.size, segments_added_++});
  shelf.free.put(segment);
  shelf.newest_end = segment.end();
}

std::vector<SegmentInfo> PrivatePool::remove_free_segments() {
  settle();
  std::vector<SegmentInfo> removed;
  for (auto& entry : shelves_) {
    Shelf& shelf = entry.second;
    std::erase_if(shelf.segments, [&](const auto& start_and_size) {
      const Range segment{start_and_size.first, start_and_size.second.size};
      if (!shelf.free.covers(segment)) return false;
      removed.push_back({segment.address, segment.size, shelf.stream, id_, shelf.is_small});
      shelf.free.take(segment);
      shelf.free.remove_wall(segment.address);
      sublets_.erase(segment.address);
      return true;
    });
  }
  std::erase_if(shelves_, [](const auto& entry) { return entry.second.segments.empty(); });
  return removed;
}

void PrivatePool::list_segments(std::vector<SegmentInfo>& segments) const {
  for (const auto& [key, shelf] : shelves_) {
    Address end = 0;
    for (const auto& [address, segment] : shelf.segments) {
      if (address != end || shelf.free.has_wall(address)) {
        segments.push_back({address, 0, shelf.stream, id_, shelf.is_small, {}, segment.number});
      }
      segments.back().size += segment.size;
      end = address + segment.size;
    }
  }
}

}  // namespace memlane::detail::framework
