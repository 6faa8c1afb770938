// Statistics, and the map of what is where.
#include <algorithm>
#include <iterator>

#include "framework/gauges.hpp"
#include "framework/gpu_state.hpp"

namespace memlane::detail::framework {
namespace {

constexpr auto kByAddress = [](const auto& left, const auto& right) {
  return left.address < right.address;
};

/// Adds a range that is not live, so that the segment's blocks reach `end`.
void tile_up_to(SegmentInfo& segment, Address end) {
  const Address from = segment.blocks.empty()
                           ? segment.address
                           : segment.blocks.back().address + segment.blocks.back().size;
  if (from != end) segment.blocks.push_back({from, end - from, 0, segment.stream, segment.pool});
}

void fill_private(std::vector<SegmentInfo>& segments, const std::vector<BlockInfo>& blocks) {
  auto block = blocks.begin();
  for (SegmentInfo& segment : segments) {
    for (; block != blocks.end() && block->address < segment.address + segment.size; ++block) {
      tile_up_to(segment, block->address);
      segment.blocks.push_back(*block);
    }
    tile_up_to(segment, segment.address + segment.size);
  }
}

/// Idle pages belong to no address for long, so the shared pool is shown by its live blocks alone.
std::vector<SegmentInfo> runs_of(const std::vector<BlockInfo>& blocks) {
  std::vector<SegmentInfo> runs;
  for (const BlockInfo& block : blocks) {
    const bool is_small = block.requested <= kLargestSmall;
    if (runs.empty() || runs.back().address + runs.back().size != block.address ||
        runs.back().stream != block.stream || runs.back().is_small != is_small) {
      runs.push_back({block.address, 0, block.stream, {}, is_small});
    }
    runs.back().size += block.size;
    runs.back().blocks.push_back(block);
  }
  return runs;
}

}  // namespace

Stats GpuAllocator::stats() const {
  const Gauge reserved = reserved_by(state_->pool);
  const std::lock_guard guard(state_->mutex);
  Stats stats = state_->stats;
  stats.reserved_bytes += since(state_->reserved_at_reset, reserved);
  return stats;
}

void GpuAllocator::reset_peaks() {
  state_->pool.reset_peaks();
  const std::lock_guard guard(state_->mutex);
  Stats& stats = state_->stats;
  for (Usage* usage : {&stats.all, &stats.small, &stats.large}) reset_peaks_of(*usage);
  stats.reserved_bytes.peak = stats.reserved_bytes.current;
}

void GpuAllocator::reset_totals() {
  const Gauge reserved = reserved_by(state_->pool);
  const std::lock_guard guard(state_->mutex);
  Stats& stats = state_->stats;
  for (Usage* usage : {&stats.all, &stats.small, &stats.large}) reset_totals_of(*usage);
  stats.reserved_bytes.added = stats.reserved_bytes.removed = 0;
  stats.retries = stats.failures = stats.device_waits = 0;
  state_->reserved_at_reset = reserved;
}

std::vector<SegmentInfo> GpuAllocator::segments() const {
  std::vector<SegmentInfo> segments;
  std::vector<BlockInfo> in_private;
  std::vector<BlockInfo> in_shared;
  {
    const std::lock_guard guard(state_->mutex);
    state_->transient->list_segments(segments);
    for (const auto& [id, pool] : state_->private_pools) pool->list_segments(segments);
    for (const auto& [address, block] : state_->live) {
      (block.owner != nullptr ? in_private : in_shared).push_back(block.info);
    }
  }
  std::sort(segments.begin(), segments.end(), kByAddress);
  std::sort(in_private.begin(), in_private.end(), kByAddress);
  std::sort(in_shared.begin(), in_shared.end(), kByAddress);
  fill_private(segments, in_private);
  std::vector<SegmentInfo> runs = runs_of(in_shared);
  std::move(runs.begin(), runs.end(), std::back_inserter(segments));
  std::sort(segments.begin(), segments.end(), kByAddress);
  return segments;
}

}  // namespace memlane::detail::framework
