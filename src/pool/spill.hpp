// What a pool has in host memory: blocks that were made there, and pages that were evicted to it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "pool/host_pages.hpp"
#include "pool/pages/heap_group.hpp"

namespace memlane::detail {

/// `bytes - by`, or zero. What is on the device is reckoned from counts that are taken apart.
[[nodiscard]] constexpr std::size_t less(std::size_t bytes, std::size_t by) noexcept {
  return bytes - std::min(bytes, by);
}

/// A block of a device heap that has host memory behind it. Its pages are all its own, so the heap
/// never comes across them. Once freed it stays taken until its work is over.
struct EvictedBlock {
  Block* block = nullptr;
  std::unique_ptr<HostPages> pages = nullptr;  ///< Null while it is on the device.
  bool is_moving = false;                      ///< A thread changes its pages without the lock.
  bool is_freed = false;
  std::array<Stamp, 2> work_at_free = {};

  [[nodiscard]] AddressRange on_host() const noexcept {
    return pages ? pages->range() : AddressRange{};
  }
};

/// Every call needs the pool's lock.
struct Spill {
  Spill(MemorySource& source, std::optional<std::size_t> most)
      : account(source), group(account, Backing::pages, false), limit(most) {}

  /// For a request that the device could not meet. Null if the host has no room either.
  [[nodiscard]] Block* take(Extent extent, ReuseCheck& reuse);
  void trim(const ReuseCheck& reuse);

  /// All the host memory that is held.
  [[nodiscard]] std::size_t bytes() const noexcept { return account.reserved + evicted_bytes; }
  /// How much more may be taken.
  [[nodiscard]] std::size_t room() const;
  /// Call it whenever `bytes` has changed.
  void note_bytes() noexcept;
  void note_live(std::size_t large) noexcept { recent_peak = std::max(recent_peak, large); }
  /// The part of a live block's `range` that is in host memory.
  [[nodiscard]] AddressRange on_host(AddressRange range) const noexcept;
  /// Adds the evicted pages to the heaps' runs of addresses, and joins those that they lie between.
  void add_mapped(std::vector<AddressRange>& ranges) const;

  [[nodiscard]] bool is_moving(const Block& block) const noexcept;
  /// For a block with `uses` that is being freed. If it is evicted, this takes it over.
  [[nodiscard]] bool keep_freed(Block& block, std::array<Stamp, 2> work) noexcept;
  /// Returns those whose work is over to their heaps.
  void collect(const std::function<bool(const Stamp&)>& is_over, const ReuseCheck& reuse);
  void collect(const ReuseCheck& reuse);
  [[nodiscard]] bool has_freed() const noexcept;

  MemoryAccount account;
  HeapGroup group;
  const std::optional<std::size_t> limit;
  std::map<Address, EvictedBlock> evicted;
  std::size_t evicted_bytes = 0;
  /// Once the device has been full: what the pool may reserve and leave libraries some room.
  std::optional<std::size_t> ceiling;

  /// The most bytes of large blocks that were live, wherever they were, since it was last cleared.
  std::size_t recent_peak = 0;

  std::uint64_t blocks = 0;  ///< All that were ever taken or evicted.
  std::size_t peak_bytes = 0;
  std::atomic<bool> is_in_use{false};           ///< Whether `bytes` is above zero. Needs no lock.
  std::atomic<std::uint64_t> fetched_bytes{0};  ///< Needs no lock.
  /// Pauses' contents, which count towards the limit and not in `bytes`. Needs no lock.
  std::atomic<std::size_t> paused_bytes{0};
  std::atomic<bool> has_warned{false};  ///< Needs no lock.
};

}  // namespace memlane::detail
