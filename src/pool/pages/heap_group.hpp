#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "pool/pages/heap.hpp"
#include "pool/pages/trim_cycles.hpp"

namespace memlane::detail {

class GrowingHeap;

enum class Backing : std::uint8_t { pages, chunks, pass_through };

/// One heap for each size of page, made when first needed. A driver call costs about the same
/// whatever the page's size, and a larger page wastes more.
///
/// - The fine heap has the device's smallest pages. It holds small blocks, everything while the
///   program is small, medium blocks (those under a coarse page) when there are few others, and a
///   long run of equal blocks of a few coarse pages.
/// - The coarse heap holds the other large blocks.
/// - The huge heap holds the largest, while the program trims after every step.
class HeapGroup {
 public:
  static constexpr std::size_t kCoarsePage = 16 * kMiB;
  static constexpr std::size_t kHugePage = 128 * kMiB;
  static constexpr std::size_t kHeaps = 3;

  HeapGroup(MemoryAccount& account, Backing backing, bool movable) noexcept
      : account_(account), backing_(backing), movable_(movable) {}

  /// Where large blocks of this size are going now; null before the first.
  [[nodiscard]] Heap* large_heap(std::size_t size = kCoarsePage) const noexcept {
    return large_heaps_[std::size_t{size >= kCoarsePage} + std::size_t{size >= kHugeFrom}];
  }
  /// Notes that the heaps have grown by `bytes` for a large block of `size`.
  void note_growth(std::size_t size, std::size_t bytes) noexcept;
  /// Called around a trim that the program asked for. `allocations` counts the pool's large ones.
  void begin_trim() noexcept { before_trim_ = reserved(); }
  void end_trim(std::uint64_t allocations);
  /// Stops the huge heap from growing, until the program's trims call for it again.
  void forgo_huge_pages() noexcept { trims_.forget(); }
  [[nodiscard]] Heap& small_heap() { return heap(kFine); }
  /// The heap for a large block that `large_heap` does not have ready.
  [[nodiscard]] Heap& choose_large_heap(std::size_t size, std::optional<std::size_t> limit);
  /// Gives a new group its only heap, for a block that starts at `size` and grows up to `most`.
  /// With no `most`, it gets as much of the device's size as the process can spare addresses for.
  [[nodiscard]] GrowingHeap& open_growing_heap(std::size_t size, std::optional<std::size_t> most,
                                               std::optional<std::size_t> limit);
  /// The fine heap for the coarse one, and else the coarse one: null if it has not been needed yet.
  [[nodiscard]] Heap* other_heap(const Heap& one) {
    return is_coarse(&one) ? &heap(kFine) : heaps_[kCoarse].get();
  }
  /// `Heap::take_ready`, from any heap but `tried`.
  [[nodiscard]] Block* take_ready_elsewhere(const Heap& tried, Extent extent,
                                            const Timeline& timeline);
  [[nodiscard]] bool is_fine(const Heap* one) const noexcept { return one == heaps_[kFine].get(); }
  [[nodiscard]] bool is_coarse(const Heap* one) const noexcept {
    return one == heaps_[kCoarse].get();
  }

  /// Notes that a large block of `one` was freed.
  void note_large_free(const Heap& one) noexcept {
    if (is_fine(&one)) leftover_searches_ = kLeftoverSearches;
  }
  /// Once large blocks go to the coarse heap, those freed in the fine one leave pages that nothing
  /// will use. Releasing them makes room to grow the coarse heap instead of moving its pages.
  [[nodiscard]] bool has_leftovers_for(const Heap& growing) const noexcept {
    return leftover_searches_ != 0 && is_coarse(&growing);
  }
  /// The fine heap keeps `keep_bytes`, for small blocks.
  void release_leftovers(std::size_t keep_bytes, const ReuseCheck& reuse);

  /// The heap of that number, smallest pages first; null if it has not been needed yet.
  [[nodiscard]] Heap* find(std::size_t which) const noexcept { return heaps_[which].get(); }
  template <typename Visit>
  void for_each_heap(Visit visit) const {
    for (const auto& each : heaps_) {
      if (each) visit(*each);
    }
  }

  /// It includes the evicted pages.
  [[nodiscard]] std::size_t reserved() const noexcept;
  [[nodiscard]] std::size_t evicted() const noexcept;

  /// Whether its users may take the holes in other groups' pages when there is no room to grow.
  /// They may while a request is in its `last_resorts`, and once one has, until the next trim.
  [[nodiscard]] bool may_borrow() const noexcept { return last_resorts != 0 || has_borrowed; }

  [[nodiscard]] bool is_open_to(const HeapGroup& user) const noexcept {
    return lends || &user == this;
  }

  int last_resorts = 0;
  bool has_borrowed = false;
  bool lends = true;  ///< Not under a quota, which the borrowed blocks' pages would use up.

 private:
  static constexpr std::size_t kFine = 0;
  static constexpr std::size_t kCoarse = 1;
  static constexpr std::size_t kHuge = 2;
  static constexpr std::size_t kHugeFrom = kHugePage / 2;
  /// More than one, because the work on a block is seldom over at the first search after its free.
  static constexpr int kLeftoverSearches = 4;

  [[nodiscard]] Heap& heap(std::size_t which);
  [[nodiscard]] std::size_t reserved_in(std::size_t which) const noexcept {
    return heaps_[which] ? heaps_[which]->reserved() : 0;
  }

  MemoryAccount& account_;
  Backing backing_;
  bool movable_;
  std::array<std::unique_ptr<Heap>, kHeaps> heaps_;
  std::array<Heap*, 3> large_heaps_{};  // For medium blocks, for larger, and from `kHugeFrom`.
  std::size_t medium_run_ = 0;          // The growth for medium blocks, which any other wears down.
  std::size_t equal_size_ = 0;          // Of the last block that there was growth for.
  std::size_t equal_run_ = 0;  // The growth for such blocks alone, unless they are whole pages.
  TrimCycles trims_;
  std::size_t before_trim_ = 0;
  int leftover_searches_ = 0;
  std::size_t coarse_page_ = 0;  // For when that heap is made.
};

}  // namespace memlane::detail
