#include "pool/pages/heap_group.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "device/address_budget.hpp"
#include "pool/pages/chunk_heap.hpp"
#include "pool/pages/growing_heap.hpp"

namespace memlane::detail {
namespace {

constexpr std::size_t kCoarsePage = HeapGroup::kCoarsePage;
/// From this size on, small pages cost more in driver calls than the few partly used large ones
/// would waste.
constexpr std::size_t kCoarseFrom = 8 * kCoarsePage;
/// A large block seldom comes alone, and the sooner the change, the fewer small pages it strands.
constexpr std::size_t kBlocksForeseen = 8;
/// One surviving block holds a whole page, so where blocks smaller than a large page make up nearly
/// all of the growth, few such pages would ever be idle. Among larger blocks they fill the gaps.
constexpr std::size_t kMediumRun = 384 * kMiB;
constexpr std::size_t kMediumPerLargeByte = 8;
/// Blocks of a few pages share one with each neighbour, so the same holds for a long list of equal
/// ones. A model's layers mix their sizes sooner than this.
constexpr std::size_t kEqualRun = 1024 * kMiB;
/// Under a limit, partly used pages can make a request fail. Training with an optimizer leaves the
/// worth of some forty pages between its blocks, and this keeps that near 1% of the limit.
constexpr std::size_t kPagesPerLimit = 4096;
/// A growing block wastes only its last page.
constexpr std::size_t kGrowingPagesPerLimit = 512;
/// Every spare address is a place where a moved page can stay mapped.
constexpr std::size_t kAddressesPerByte = 4;
constexpr std::size_t kPagesPerRegion = 2048;
/// A growing block's first size is the only hint of how large its steps will be.
constexpr std::size_t kPagesPerFirstSize = 4;

}  // namespace

Heap& HeapGroup::choose_large_heap(std::size_t size, std::optional<std::size_t> limit) {
  bool coarse = backing_ != Backing::pages || reserved_in(kCoarse) != 0;
  bool keeps_medium_apart = false;
  bool keeps_equal_apart = false;
  if (limit && movable_) {
    // Pages cannot pass between the heaps while work is pending on them, so a pool with a limit
    // keeps all its large blocks in one.
    coarse_page_ = std::min(std::bit_floor(*limit / kPagesPerLimit), kCoarsePage);
    coarse = coarse || coarse_page_ > account_.traits.granularity;
  } else {
    coarse_page_ = kCoarsePage;
    coarse = coarse || reserved() + size * kBlocksForeseen > kCoarseFrom;
    keeps_medium_apart = backing_ == Backing::pages && medium_run_ >= kMediumRun;
    keeps_equal_apart =
        backing_ == Backing::pages && equal_run_ >= kEqualRun && size == equal_size_;
  }
  Heap* usual = &heap(coarse ? kCoarse : kFine);
  const std::size_t huge = reserved_in(kHuge);
  const std::size_t huge_room = trims_.huge_room();
  const bool takes_huge =
      huge < huge_room && reserved() - huge + huge_room <= limit.value_or(SIZE_MAX);
  large_heaps_ = {keeps_medium_apart ? &heap(kFine) : usual,
                  keeps_equal_apart ? &heap(kFine) : usual, takes_huge ? &heap(kHuge) : usual};
  return *large_heap(size);
}

Block* HeapGroup::take_ready_elsewhere(const Heap& tried, Extent extent, const Timeline& timeline) {
  for (const std::size_t which : {kFine, kCoarse, kHuge}) {
    Heap* other = heaps_[which].get();
    // A smaller block could hold a huge page for good.
    if (other == nullptr || other == &tried || (which == kHuge && extent.size < kHugeFrom))
      continue;
    if (Block* block = other->take_ready(extent, timeline)) return block;
  }
  return nullptr;
}

void HeapGroup::end_trim(std::uint64_t allocations) {
  has_borrowed = false;
  const std::size_t released = before_trim_ - std::min(before_trim_, reserved());
  const MemoryTraits& traits = account_.traits;
  if (backing_ != Backing::pages || !traits.aliasing || are_addresses_rationed(traits)) return;
  trims_.note({released, allocations, reserved_in(kHuge)}, account_.source());
}

void HeapGroup::note_growth(std::size_t size, std::size_t bytes) noexcept {
  medium_run_ = size < kCoarsePage
                    ? std::min(medium_run_ + bytes, 2 * kMediumRun)
                    : medium_run_ - std::min(medium_run_, bytes * kMediumPerLargeByte);
  if (bytes == 0) return;
  const bool goes_on = std::exchange(equal_size_, size) == size && size % kCoarsePage != 0;
  equal_run_ = goes_on ? equal_run_ + bytes : 0;
}

GrowingHeap& HeapGroup::open_growing_heap(std::size_t size, std::optional<std::size_t> most,
                                          std::optional<std::size_t> limit) {
  const std::size_t wanted = std::min(
      {size / kPagesPerFirstSize, limit.value_or(SIZE_MAX) / kGrowingPagesPerLimit, kCoarsePage});
  const std::size_t page = std::max(account_.traits.granularity, std::bit_floor(wanted));
  const std::size_t addresses = std::min(most.value_or(SIZE_MAX), account_.traits.capacity);
  auto made = std::make_unique<GrowingHeap>(
      account_, page, align_up(std::max(addresses, page), page), most.has_value());
  GrowingHeap& growing = *made;
  heaps_[kCoarse] = std::move(made);
  return growing;
}

void HeapGroup::release_leftovers(std::size_t keep_bytes, const ReuseCheck& reuse) {
  --leftover_searches_;
  Heap& fine = *heaps_[kFine];
  if (fine.reserved() > keep_bytes) fine.release_idle(fine.reserved() - keep_bytes, reuse);
}

std::size_t HeapGroup::reserved() const noexcept {
  std::size_t bytes = 0;
  for_each_heap([&](const Heap& each) { bytes += each.reserved(); });
  return bytes;
}

std::size_t HeapGroup::evicted() const noexcept {
  std::size_t bytes = 0;
  for_each_heap([&](const Heap& each) { bytes += each.evicted(); });
  return bytes;
}

Heap& HeapGroup::heap(std::size_t which) {
  std::unique_ptr<Heap>& heap = heaps_.at(which);
  if (heap) return *heap;
  if (backing_ != Backing::pages) {
    heap = std::make_unique<ChunkHeap>(account_, backing_ == Backing::pass_through);
    return *heap;
  }
  const MemoryTraits& traits = account_.traits;
  // A block with a region to itself shares no page, so a large one would be largely wasted.
  const bool has_large_pages = which != kFine && !are_addresses_scarce(traits);
  const std::size_t large_page = which == kHuge ? kHugePage : coarse_page_;
  const std::size_t page = std::max(traits.granularity, has_large_pages ? large_page : 0);
  const std::size_t addresses =
      which != kFine && movable_ ? traits.capacity * kAddressesPerByte : page * kPagesPerRegion;
  heap = std::make_unique<PagedHeap>(account_, page, addresses, movable_);
  return *heap;
}

}  // namespace memlane::detail
