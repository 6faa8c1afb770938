// Blocks by size, in constant time: a two-level segregated fit.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "pool/blocks/block.hpp"

namespace memlane::detail {

/// Sizes fall into 32 bins for each power of two, and two levels of bitmaps find the next bin that
/// is not empty. Bins only sort blocks; no size is rounded. All blocks form one list, by bin.
class SizeIndex {
 public:
  /// No block is as large as this.
  static constexpr std::size_t kSizeBound = std::size_t{1} << 48;

  SizeIndex() noexcept {
    start_.bin_next = end_.bin_next = &end_;
    end_.bin_previous = &start_;
    end_.bin = kBins;
    heads_[kBins] = &end_;
    bins_[kLevels] = 1;
  }
  SizeIndex(const SizeIndex&) = delete;
  SizeIndex& operator=(const SizeIndex&) = delete;

  [[nodiscard]] bool empty() const noexcept { return levels_ == 0; }

  void insert(Block& block) noexcept {
    const unsigned bin = bin_of(block.size);
    Block& next = *first_from(bin);
    block.bin = static_cast<std::uint16_t>(bin);
    block.bin_next = &next;
    block.bin_previous = next.bin_previous;
    block.bin_previous->bin_next = &block;
    next.bin_previous = &block;
    heads_[bin] = &block;
    bins_[bin / kBinsPerLevel] |= 1U << (bin % kBinsPerLevel);
    levels_ |= std::uint64_t{1} << (bin / kBinsPerLevel);
  }

  void remove(Block& block) noexcept {
    Block& next = *block.bin_next;
    next.bin_previous = block.bin_previous;
    block.bin_previous->bin_next = &next;
    if (heads_[block.bin] != &block) return;
    heads_[block.bin] = &next;
    const unsigned level = block.bin / kBinsPerLevel;
    bins_[level] &= ~(static_cast<unsigned>(next.bin != block.bin) << (block.bin % kBinsPerLevel));
    levels_ &= ~(static_cast<std::uint64_t>(bins_[level] == 0) << level);
  }

  /// A close fit, or null. It can overlook a block that is within a bin's width of `size`.
  [[nodiscard]] Block* find(std::size_t size) const noexcept {
    const unsigned bin = bin_of(size);
    Block* candidate = first_from(bin);
    for (int probes = 0; probes < kProbes; ++probes, candidate = candidate->bin_next) {
      if (candidate->size >= size) return candidate;
      if (candidate == &end_) return nullptr;
    }
    candidate = first_from(bin + 1);
    return candidate != &end_ ? candidate : nullptr;
  }

  /// Whichever is lowest of `best` and the few closest fits. It can overlook what `find` does.
  [[nodiscard]] Block* find_low(std::size_t size, Block* best) const noexcept {
    Address lowest = best != nullptr ? best->address : ~Address{0};
    Block* block = first_from(bin_of(size));
    // The list's end leads to itself and is too small, so this loop has no branch to mispredict.
    for (int probes = 0; probes < kLowProbes; ++probes, block = block->bin_next) {
      const Address address =
          block->address | (Address{0} - static_cast<Address>(block->size < size));
      best = address < lowest ? block : best;
      lowest = std::min(lowest, address);
    }
    return best != nullptr ? best : find(size);
  }

  /// Visits every block of at least `size` bytes, smaller bins first. `visit` may remove or shrink
  /// the block that it is given, and no other.
  template <typename Visit>
  void for_each(std::size_t size, Visit visit) const {
    for (Block* next = first_from(bin_of(size)); next != &end_;) {
      Block& block = *std::exchange(next, next->bin_next);
      if (block.size >= size) visit(block);
    }
  }

 private:
  static constexpr unsigned kBinBits = 5;
  static constexpr unsigned kBinsPerLevel = 1U << kBinBits;
  /// One more than the sizes need, so that the bin after the last may be asked for.
  static constexpr unsigned kLevels = std::bit_width(kSizeBound / kDefaultAlignment) - kBinBits + 1;
  static constexpr unsigned kBins = kLevels * kBinsPerLevel;
  /// Programs repeat their sizes, so a request's own bin usually holds an exact fit near its head.
  static constexpr int kProbes = 4;
  /// More than this gains no tightness on real traces, and each costs a nanosecond or two.
  static constexpr int kLowProbes = 8;

  [[nodiscard]] static unsigned bin_of(std::size_t size) noexcept {
    const std::size_t units = size / kDefaultAlignment;
    const auto shift = static_cast<unsigned>(std::bit_width(units | kBinsPerLevel)) - kBinBits - 1;
    return shift * kBinsPerLevel + static_cast<unsigned>(units >> shift);
  }

  /// The first block in `bin` or a later one, else the list's end.
  [[nodiscard]] Block* first_from(unsigned bin) const noexcept {
    const unsigned level = bin / kBinsPerLevel;
    const std::uint32_t here = bins_[level] & (~0U << (bin % kBinsPerLevel));
    const std::uint64_t above = (levels_ & (~std::uint64_t{1} << level)) | std::uint64_t{1}
                                                                               << kLevels;
    const auto next_level = static_cast<unsigned>(std::countr_zero(above));
    const std::uint64_t both = here | std::uint64_t{bins_[next_level]} << kBinsPerLevel;
    const auto bit = static_cast<unsigned>(std::countr_zero(both));
    return heads_[(here != 0 ? level : next_level - 1) * kBinsPerLevel + bit];
  }

  std::uint64_t levels_ = 0;
  // One more level holds the list's end, so that a search always finds something.
  std::array<std::uint32_t, kLevels + 1> bins_{};
  std::array<Block*, kBins + 1> heads_{};
  Block start_;
  Block end_;
};

}  // namespace memlane::detail
