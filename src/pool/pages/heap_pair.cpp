#include "pool/pages/heap_pair.hpp"

#include <algorithm>
#include <bit>

#include "device/address_budget.hpp"
#include "pool/pages/chunk_heap.hpp"
#include "pool/pages/paged_heap.hpp"

namespace memlane::detail {
namespace {

constexpr std::size_t kCoarsePage = HeapPair::kCoarsePage;
/// From this size on, the pages that are only partly used are a small share of the whole.
constexpr std::size_t kCoarseFrom = 32 * kCoarsePage;
/// A large block seldom comes alone, and the sooner the change, the fewer small pages it strands.
constexpr std::size_t kBlocksForeseen = 8;
/// One surviving block holds a whole page, so where blocks smaller than a large page make up nearly
/// all of the growth, few such pages would ever be idle. Among larger blocks they fill the gaps.
constexpr std::size_t kMediumRun = 384 * kMiB;
constexpr std::size_t kMediumPerLargeByte = 8;
/// Under a limit, a partly used page can make a request fail, so pages are smaller still.
constexpr std::size_t kPagesPerLimit = 512;
/// Every spare address is a place where a moved page can stay mapped.
constexpr std::size_t kAddressesPerByte = 4;
constexpr std::size_t kPagesPerRegion = 2048;
/// A growing block's first size is the only hint of how large its steps will be.
constexpr std::size_t kPagesPerFirstSize = 4;

}  // namespace

Heap& HeapPair::choose_large_heap(std::size_t size, std::optional<std::size_t> limit) {
  bool coarse = backing_ != Backing::pages || (heaps_[kCoarse] && heaps_[kCoarse]->reserved() != 0);
  bool keeps_medium_apart = false;
  if (limit && movable_) {
    // Pages cannot pass between the heaps while work is pending on them, so a pool with a limit
    // keeps all its large blocks in one.
    coarse_page_ = std::min(std::bit_floor(*limit / kPagesPerLimit), kCoarsePage);
    coarse = coarse || coarse_page_ > account_.traits.granularity;
  } else {
    coarse_page_ = kCoarsePage;
    coarse = coarse || reserved() + size * kBlocksForeseen > kCoarseFrom;
    keeps_medium_apart = backing_ == Backing::pages && medium_run_ >= kMediumRun;
  }
  if (coarse && keeps_medium_apart) {
    large_heaps_ = {&heap(kFine), &heap(kCoarse)};
  } else {
    large_heaps_.fill(&heap(coarse ? kCoarse : kFine));
  }
  return *large_heap(size);
}

void HeapPair::note_growth(std::size_t size, std::size_t bytes) noexcept {
  medium_run_ = size < kCoarsePage
                    ? std::min(medium_run_ + bytes, 2 * kMediumRun)
                    : medium_run_ - std::min(medium_run_, bytes * kMediumPerLargeByte);
}

PagedHeap& HeapPair::open_growing_heap(std::size_t size, std::optional<std::size_t> most,
                                       std::optional<std::size_t> limit) {
  const std::size_t wanted =
      std::min({size / kPagesPerFirstSize, limit.value_or(SIZE_MAX) / kPagesPerLimit, kCoarsePage});
  const std::size_t page = std::max(account_.traits.granularity, std::bit_floor(wanted));
  const std::size_t addresses = std::min(most.value_or(SIZE_MAX), account_.traits.capacity);
  auto made = std::make_unique<PagedHeap>(account_, page, align_up(std::max(addresses, page), page),
                                          false, AddressUse::growing);
  PagedHeap& growing = *made;
  if (most) growing.require_whole_region();
  heaps_[kCoarse] = std::move(made);
  return growing;
}

void HeapPair::release_leftovers(std::size_t keep_bytes, const ReuseCheck& reuse) {
  --leftover_searches_;
  Heap& fine = *heaps_[kFine];
  if (fine.reserved() > keep_bytes) fine.release_idle(fine.reserved() - keep_bytes, reuse);
}

std::size_t HeapPair::reserved() const noexcept {
  std::size_t bytes = 0;
  for_each_heap([&](const Heap& each) { bytes += each.reserved(); });
  return bytes;
}

Heap& HeapPair::heap(std::size_t which) {
  std::unique_ptr<Heap>& heap = heaps_.at(which);
  if (heap) return *heap;
  if (backing_ != Backing::pages) {
    heap = std::make_unique<ChunkHeap>(account_, backing_ == Backing::pass_through);
    return *heap;
  }
  const MemoryTraits& traits = account_.traits;
  // A block with a region to itself shares no page, so a large one would be largely wasted.
  const bool has_large_pages = which == kCoarse && !are_addresses_scarce(traits);
  const std::size_t page = std::max(traits.granularity, has_large_pages ? coarse_page_ : 0);
  const std::size_t addresses =
      which == kCoarse && movable_ ? traits.capacity * kAddressesPerByte : page * kPagesPerRegion;
  heap = std::make_unique<PagedHeap>(account_, page, addresses, movable_);
  return *heap;
}

}  // namespace memlane::detail
