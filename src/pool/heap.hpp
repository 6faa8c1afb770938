// A heap: ranges, and the memory behind them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "pool/ledger.hpp"
#include "pool/order.hpp"
#include "pool/placement.hpp"
#include "pool/ranges.hpp"
#include "pool/residency.hpp"

namespace memlane::detail {

/// How a request would be met. It holds until the heap changes or makes another plan.
struct Plan {
  Extent extent;
  std::optional<Window> window;  ///< None for a new chunk.
  std::size_t growth = 0;        ///< The fewest bytes that it must reserve.
  std::size_t missing = 0;       ///< The bytes of pages that it maps, new or moved.
};

/// How many bytes a heap may add.
struct Allowance {
  std::size_t freely = 0;  ///< Rather than move pages.
  std::size_t at_most = 0;
};

/// Whether the block is freed, and waits for no graph or pause.
[[nodiscard]] bool ends_with_device(const Block& block) noexcept;

/// Every call needs the pool's lock. Destroying a heap returns all its memory without waiting.
class Heap {
 public:
  virtual ~Heap() = default;
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  [[nodiscard]] Ranges& ranges() noexcept { return ranges_; }
  [[nodiscard]] std::size_t page_bytes() const noexcept { return page_bytes_; }
  /// Unlike the ledger's figure, it includes absent pages.
  [[nodiscard]] std::size_t reserved() const noexcept { return reserved_; }
  /// How much of a free block could go back to the source.
  [[nodiscard]] std::size_t releasable(const Block& block) const noexcept {
    if (page_bytes_ == 0) return block.is_alone() ? block.size : 0;
    const std::size_t offset = block.address - block.region->base;
    const std::size_t end = align_down(offset + block.size, page_bytes_);
    return end - std::min(end, align_up(offset, page_bytes_));
  }

  /// Whether a page or a chunk holds only blocks for which `ends_with_device`.
  [[nodiscard]] bool has_unused_memory() const noexcept;
  /// The runs of addresses that have memory behind them, in no order.
  virtual void list_mapped(std::vector<Interval>& ranges) const = 0;

  /// A block that needs no driver call and no wait, or null. Constant time.
  [[nodiscard]] Block* take_ready(Extent extent, const Timeline& timeline) {
    Block* block = ranges_.find(extent, timeline);
    if (block == nullptr) return nullptr;
    ranges_.reserve(2, nullptr);
    return &ranges_.take(*block, extent);
  }

  /// Frees a taken block. The shelf for `stamp` was reserved.
  void free(Block& block, Stamp stamp) noexcept {
    const Address begin = block.address;
    const Address end = block.end();
    Block& whole = ranges_.put(block, stamp);
    if (whole.region->away_count != 0 && whole.size >= page_bytes_) send_back(whole, begin, end);
  }

  /// Drops the stamps that are over, so that their memory serves anyone. Passes over the blocks of
  /// `except`.
  template <typename IsOver>
  void collect_if(IsOver is_over, const Timeline* except = nullptr) {
    ranges_.collect(
        is_over, [&](Block& block) { free(block, {}); }, except);
  }
  void collect(const Order& order, const Timeline* except = nullptr);

  /// The cheapest way to meet a request, if the heap may grow by `room` bytes.
  [[nodiscard]] virtual Plan plan(Extent extent, std::size_t room, const Order& order,
                                  Patience patience) = 0;
  /// Carries out a plan whose growth is allowed. Null means that it changed the ranges instead, so
  /// plan again. A failure takes and reserves nothing.
  [[nodiscard]] virtual Block* commit(const Plan& plan, Allowance allowance, Order& order) = 0;

  /// Returns memory whose work is over to the source, up to about `bytes`.
  virtual void release_idle(std::size_t bytes, const Order& order) = 0;

 protected:
  Heap(Ledger& ledger, std::size_t page_bytes)
      : ledger_(ledger), page_bytes_(page_bytes), placement_(ranges_, page_bytes) {}

  /// Returns the pages of a free block that touch a range to their lowest addresses.
  virtual void send_back(Block& /*block*/, Address /*begin*/, Address /*end*/) noexcept {}

  /// Orders the caller after the blocks that cover a range. If one of them is held, this makes it
  /// free and returns false, as the ranges have changed.
  [[nodiscard]] bool follow(Block& from, Address begin, Address end, Order& order);

  void add_reserved(std::size_t bytes) noexcept {
    reserved_ += bytes;
    ledger_.add_reserved(bytes);
  }
  void drop_reserved(std::size_t bytes) noexcept {
    reserved_ -= bytes;
    ledger_.drop_reserved(bytes);
  }

  Ledger& ledger_;
  const std::size_t page_bytes_;  ///< Zero for chunks.
  Ranges ranges_;
  Placement placement_;
  std::size_t reserved_ = 0;
};

}  // namespace memlane::detail
