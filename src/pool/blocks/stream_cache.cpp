#include "pool/blocks/stream_cache.hpp"

#include <bit>

#include "base/invariant.hpp"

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
  const auto consider = [&](Block& block) {
    if (found == nullptr && block.holds(extent)) found = &block;
  };
  free_.for_each(extent.size, consider);
  empty_.for_each(extent.size, consider);
  return found;
}

Block* StreamCache::carve(Extent extent, std::size_t requested) {
  const auto find_for = [&](std::size_t size) {
    Block* found = free_.find_low(size, nullptr);
    return found != nullptr ? found : empty_.find(size);
  };
  Block* block = find_for(extent.size);
  if (block != nullptr && !block->holds(extent)) block = find_for(extent.padded());
  if (block != nullptr) return &allocate_from(*block, extent, requested);
  if (recent_count_ == 0) return nullptr;
  dissolve_all();
  return carve(extent, requested);
}

Block& StreamCache::allocate_from(Block& block, Extent extent, std::size_t requested) {
  store_.reserve(2);
  known_.reserve_one();
  unlist(block);
  Block& cut = store_.carve(block, extent, [&](Block& rest) { list(rest); });
  known_.insert(cut);
  return count_live(cut, requested);
}

void StreamCache::withdraw(Block& block) noexcept {
  known_.erase(known_.find(block.address));
  live_bytes_ -= block.requested;
}

void StreamCache::hold(Block& block) noexcept {
  block.state = BlockState::held;
  block.bin_next = held_;
  held_ = &block;
}

void StreamCache::withhold(Block& block, Stamp stamp) {
  if (block.state == BlockState::held) return add_use(*block.uses, stamp);
  block.uses = std::make_unique<PendingWork>(1, stamp);
  unlist(block);
  block.state = BlockState::held;
  block.bin_next = std::exchange(held_, &block);
}

std::size_t StreamCache::segment_size_for(Extent extent) const noexcept {
  const std::size_t target = std::clamp(segment_bytes_, kSmallestSegment, kLargestSegment);
  const std::size_t fewest = target == kLargestSegment ? kFewestExtents : 1;
  const std::size_t stride = align_up(extent.size, extent.alignment);
  return std::max(target / stride, fewest) * stride;
}

void StreamCache::prepare_for_segment() {
  store_.reserve(3);
  known_.reserve_one();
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

void StreamCache::validate() const {
  std::size_t live = 0;
  std::size_t recent = 0;
  std::size_t described = 0;
  known_.for_each([&](const Block& block) {
    live += block.state == BlockState::taken ? block.requested : 0;
    recent += block.state == BlockState::recent ? 1 : 0;
    described += block.size;
  });
  require_invariant(live == live_bytes_ && recent == recent_count_, "a cache counts its blocks");
  static_cast<void>(free_.validate());
  const auto add = [&](const Block& block) { described += block.size; };
  free_.for_each(0, add);
  for_each_held(add);
  // A deferred free is in none of these.
  require_invariant(described + empty_bytes_ <= segment_bytes_,
                    "a cache's blocks fit its segments");
}

void StreamCache::dissolve(Block*& recent) noexcept {
  while (recent != nullptr) {
    Block& block = *std::exchange(recent, recent->bin_next);
    --recent_count_;
    known_.erase(known_.find(block.address));
    merge(block);
  }
}

void StreamCache::dissolve_all() noexcept {
  for (std::size_t word = 0; word < touched_.size(); ++word) {
    for (std::uint64_t bits = std::exchange(touched_[word], 0); bits != 0; bits &= bits - 1) {
      dissolve(recent_[word * kWordBits + static_cast<std::size_t>(std::countr_zero(bits))]);
    }
  }
}

void StreamCache::merge(Block& block) noexcept {
  if (block.after != nullptr && block.after->state == BlockState::free) {
    free_.remove(*block.after);
    store_.join_next(block);
  }
  Block* before = block.before;
  if (before == nullptr || before->state != BlockState::free) return list(block);
  free_.remove(*before);
  store_.join_next(*before);
  list(*before);
}

void StreamCache::list(Block& block) noexcept {
  block.state = BlockState::free;
  if (!block.is_alone()) return free_.insert(block);
  empty_.insert(block);
  empty_bytes_ += block.size;
}

void StreamCache::unlist(Block& block) noexcept {
  block.state = BlockState::taken;
  if (!block.is_alone()) return free_.remove(block);
  empty_.remove(block);
  empty_bytes_ -= block.size;
}

}  // namespace memlane::detail
