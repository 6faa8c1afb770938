// Blocks by size, in constant time: a two-level segregated fit.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "pool/block.hpp"

namespace memlane::detail {

/// Sizes fall into 32 bins for each power of two, and two levels of bitmaps find the next bin that
/// is not empty. Bins only sort blocks; no size is rounded.
class SizeIndex {
 public:
  /// No block is as large as this.
  static constexpr std::size_t kSizeBound = std::size_t{1} << 48;

  [[nodiscard]] bool empty() const noexcept { return levels_ == 0; }

  void insert(Block& block) noexcept {
    const unsigned bin = bin_of(block.size);
    block.bin = static_cast<std::uint16_t>(bin);
    block.bin_previous = nullptr;
    block.bin_next = heads_[bin];
    if (block.bin_next != nullptr) block.bin_next->bin_previous = &block;
    heads_[bin] = &block;
    bins_[bin / kBinsPerLevel] |= 1U << (bin % kBinsPerLevel);
    levels_ |= std::uint64_t{1} << (bin / kBinsPerLevel);
  }

  void remove(Block& block) noexcept {
    if (block.bin_next != nullptr) block.bin_next->bin_previous = block.bin_previous;
    if (block.bin_previous != nullptr) {
      block.bin_previous->bin_next = block.bin_next;
      return;
    }
    const unsigned level = block.bin / kBinsPerLevel;
    heads_[block.bin] = block.bin_next;
    if (block.bin_next != nullptr) return;
    bins_[level] &= ~(1U << (block.bin % kBinsPerLevel));
    if (bins_[level] == 0) levels_ &= ~(std::uint64_t{1} << level);
  }

  /// A close fit, or null. It can overlook a block that is within a bin's width of `size`.
  [[nodiscard]] Block* find(std::size_t size) const noexcept {
    const unsigned bin = bin_of(size);
    Block* candidate = heads_[bin];
    for (int probes = 0; candidate != nullptr && probes < kProbes; ++probes) {
      if (candidate->size >= size) return candidate;
      candidate = candidate->bin_next;
    }
    const unsigned larger = next_bin(bin + 1);
    return larger == kBins ? nullptr : heads_[larger];
  }

  /// Whichever is lowest of `best` and the few closest fits. It can overlook what `find` does.
  [[nodiscard]] Block* find_low(std::size_t size, Block* best) const noexcept {
    Address lowest = best != nullptr ? best->address : ~Address{0};
    int probes = kLowProbes;
    for (unsigned bin = next_bin(bin_of(size)); bin != kBins; bin = next_bin(bin + 1)) {
      for (Block* block = heads_[bin]; block != nullptr; block = block->bin_next) {
        const Address address = block->size >= size ? block->address : ~Address{0};
        best = address < lowest ? block : best;
        lowest = std::min(lowest, address);
        if (--probes > 0) continue;
        if (best != nullptr) return best;
        break;
      }
    }
    return best;
  }

  /// Visits every block of at least `size` bytes, smaller bins first. `visit` may remove or
  /// shrink the block that it is given, and no other.
  template <typename Visit>
  void for_each(std::size_t size, Visit visit) const {
    for (unsigned bin = next_bin(bin_of(size)); bin != kBins; bin = next_bin(bin + 1)) {
      for (Block* next = heads_[bin]; next != nullptr;) {
        Block& block = *next;
        next = block.bin_next;
        if (block.size >= size) visit(block);
      }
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

  /// The first bin from `bin` on that is not empty, else `kBins`.
  [[nodiscard]] unsigned next_bin(unsigned bin) const noexcept {
    unsigned level = bin / kBinsPerLevel;
    std::uint32_t bins = bins_[level] & (~0U << (bin % kBinsPerLevel));
    if (bins == 0) {
      const std::uint64_t higher = levels_ & (~std::uint64_t{1} << level);
      if (higher == 0) return kBins;
      level = static_cast<unsigned>(std::countr_zero(higher));
      bins = bins_[level];
    }
    return level * kBinsPerLevel + static_cast<unsigned>(std::countr_zero(bins));
  }

  std::uint64_t levels_ = 0;
  std::array<std::uint32_t, kLevels> bins_{};
  std::array<Block*, kBins> heads_{};
};

}  // namespace memlane::detail
