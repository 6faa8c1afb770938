#include "pool/chunk_heap.hpp"

#include <algorithm>
#include <utility>

namespace memlane::detail {
namespace {

/// A chunk is at least this share of the heap, so that the number of chunks grows slowly.
constexpr std::size_t kHeapPerChunk = 8;
constexpr std::size_t kLargestSharedChunk = 256 * kMiB;
/// Near a limit a chunk holds a whole number of such requests and not a byte more.
constexpr std::size_t kRoomPerRoundedChunk = 64;

/// Frees a chunk when destroyed.
class ChunkDisposal {
 public:
  ChunkDisposal(MemorySource& source, const Region& chunk) noexcept
      : source_(source), address_(chunk.base), size_(chunk.size) {}
  ~ChunkDisposal() { source_.free_chunk(address_, size_); }
  ChunkDisposal(const ChunkDisposal&) = delete;
  ChunkDisposal& operator=(const ChunkDisposal&) = delete;

 private:
  MemorySource& source_;
  Address address_;
  std::size_t size_;
};

}  // namespace

ChunkHeap::~ChunkHeap() {
  for (const auto& chunk : chunks_) ledger_.call().free_chunk(chunk->base, chunk->size);
  drop_reserved(reserved());
}

Plan ChunkHeap::plan(Extent extent, std::size_t /*room*/, const Order& order, Patience patience) {
  if (!pass_through_) {
    placement_.survey(extent.size, Mobility::fixed, order, patience);
    if (const auto window = placement_.choose(extent, 0, order)) return {extent, window, 0};
  }
  return {extent, std::nullopt, extent.padded()};
}

Block* ChunkHeap::commit(const Plan& plan, Allowance allowance, Order& order) {
  ranges_.reserve(3, &order.timeline());
  if (!plan.window) {
    return &take_from_new_chunk(plan.extent, chunk_size_for(plan.growth, allowance.at_most));
  }
  const Address begin = plan.window->address;
  const Address end = begin + plan.extent.size;
  if (!follow(*plan.window->from, begin, end, order)) return nullptr;
  Block& first = *ranges_.cut(*plan.window->from, begin);
  ranges_.cut(first, end);
  Block& block = ranges_.fuse(first, end);
  block.stamp = order.take_history();
  return &block;
}

std::size_t ChunkHeap::chunk_size_for(std::size_t bytes, std::size_t at_most) const noexcept {
  if (pass_through_) return bytes;
  const std::size_t granularity = ledger_.traits.granularity;
  const std::size_t target =
      std::max(granularity, std::min(reserved() / kHeapPerChunk, kLargestSharedChunk));
  const std::size_t exact = std::max(std::min(target, at_most) / bytes, std::size_t{1}) * bytes;
  const std::size_t rounded = align_up(exact, granularity);
  return rounded <= at_most / kRoomPerRoundedChunk ? rounded : exact;
}

Block& ChunkHeap::take_from_new_chunk(Extent extent, std::size_t chunk_bytes) {
  auto chunk = std::make_unique<Region>();
  if (chunks_.size() == chunks_.capacity()) chunks_.reserve(2 * chunks_.size() + 1);
  chunk->base = ledger_.call().allocate_chunk(chunk_bytes);
  chunk->size = chunk_bytes;
  chunk->heap = this;
  add_reserved(chunk_bytes);
  Block& whole = ranges_.add_region(*chunks_.emplace_back(std::move(chunk)));
  ranges_.put(whole, {});
  return ranges_.take(whole, {align_up(extent.size, kDefaultAlignment), extent.alignment});
}

void ChunkHeap::list_mapped(std::vector<Interval>& ranges) const {
  for (const auto& chunk : chunks_) ranges.push_back({chunk->base, chunk->base + chunk->size});
}

void ChunkHeap::release_idle(std::size_t bytes, const Order& order) {
  collect(order);
  const std::size_t keep = reserved() - std::min(reserved(), bytes);
  for (std::size_t at = chunks_.size(); at-- > 0 && reserved() > keep;) {
    Region& chunk = *chunks_[at];
    const Block& block = *chunk.first;
    if (!block.is_alone() || block.state != BlockState::free || block.stamp.timeline != nullptr) {
      continue;
    }
    if (ledger_.traits.free_waits) {
      auto& disposal = ledger_.discards.emplace_back();
      disposal = std::make_shared<ChunkDisposal>(ledger_.call(), chunk);
      ledger_.has_discarded_memory = true;
    } else {
      ledger_.call().free_chunk(chunk.base, chunk.size);
    }
    drop_reserved(chunk.size);
    ranges_.remove_region(chunk);
    std::swap(chunks_[at], chunks_.back());
    chunks_.pop_back();
  }
}

}  // namespace memlane::detail
