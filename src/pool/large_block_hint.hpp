#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "pool/pages/heap.hpp"

namespace memlane::detail {

/// Where large blocks lately were, so that a free knows which table to look in first. It is written
/// under the pool's lock and read without it. A wrong answer costs only time.
class LargeBlockHint {
 public:
  [[nodiscard]] bool covers(Address address) const noexcept {
    return is_in_region(address) &&
           segments_[address / kGranule % kGranules].load(std::memory_order_relaxed) == 0;
  }
  /// The region's heap lasts as long as the pool.
  void offer(const Region& region) noexcept {
    if (region.size >= size_.load(std::memory_order_relaxed) && !is_in_region(region.base)) {
      set(region.base, region.size);
      heap_ = region.heap;
    }
  }
  /// An empty heap's addresses have gone back, and small blocks may come to have them.
  void clear_if_empty() noexcept {
    if (heap_ != nullptr && heap_->reserved() == 0) set(0, 0);
  }

  /// Notes that a cache's segment has come to lie among large blocks, or with -1 that it has left.
  void count_segment(const Block& segment, int change) noexcept {
    for (Address at = segment.address / kGranule; at <= (segment.end() - 1) / kGranule; ++at) {
      segments_[at % kGranules].fetch_add(static_cast<std::uint8_t>(change),
                                          std::memory_order_relaxed);
    }
  }

 private:
  static constexpr std::size_t kGranule = 4 * kMiB;
  static constexpr std::size_t kGranules = 4096;

  [[nodiscard]] bool is_in_region(Address address) const noexcept {
    return address - base_.load(std::memory_order_relaxed) < size_.load(std::memory_order_relaxed);
  }
  void set(Address base, std::size_t size) noexcept {
    base_.store(base, std::memory_order_relaxed);
    size_.store(size, std::memory_order_relaxed);
  }

  const Heap* heap_ = nullptr;
  std::atomic<Address> base_{0};
  std::atomic<std::size_t> size_{0};
  std::array<std::atomic<std::uint8_t>, kGranules> segments_{};
};

}  // namespace memlane::detail
