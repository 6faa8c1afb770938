#include "pool/stream_cache.hpp"

namespace memlane::detail {
namespace {

/// A stream with a few small blocks should not hold a page of its own.
constexpr std::size_t kSmallestSegment = kMiB / 8;
/// One surviving block keeps its whole segment.
constexpr std::size_t kLargestSegment = 2 * kMiB;
/// Fewer extents than this to a segment leave holes that sizes near theirs cannot use.
constexpr std::size_t kFewestExtents = 4;

}  // namespace

Block* StreamCache::search(Extent extent) const {
  Block* found = nullptr;
  for (const SizeIndex* index : {&free_, &empty_}) {
    index->for_each(extent.size, [&](Block& block) {
      if (found == nullptr && block.holds(extent)) found = &block;
    });
  }
  return found;
}

void StreamCache::hold(BlockTable::Entry& entry) noexcept {
  Block& block = forget(entry);
  block.state = BlockState::held;
  block.bin_next = held_;
  held_ = &block;
}

std::size_t StreamCache::segment_size_for(Extent extent) const noexcept {
  const std::size_t target = std::clamp(segment_bytes_, kSmallestSegment, kLargestSegment);
  const std::size_t fewest = target == kLargestSegment ? kFewestExtents : 1;
  return std::max(target / extent.padded(), fewest) * extent.padded();
}

void StreamCache::prepare_for_segment() {
  store_.reserve(3);
  live_.reserve_one();
}

Block& StreamCache::add_segment(Address address, std::size_t size, std::uint64_t tick) noexcept {
  Block& block = store_.make(address, size, nullptr);
  segment_bytes_ += size;
  note_work(tick);
  list(block);
  return block;
}

Address StreamCache::remove_empty_segment() noexcept {
  Block& block = *empty_.find(kDefaultAlignment);
  unlist(block);
  segment_bytes_ -= block.size;
  store_.recycle(block);
  return block.address;
}

}  // namespace memlane::detail
