// A heap: blocks, and the memory behind them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include <memlane/detail/address_range.hpp>

#include "pool/blocks/block_map.hpp"
#include "pool/pages/mapper.hpp"
#include "pool/pages/memory_account.hpp"
#include "pool/pages/placement.hpp"
#include "pool/streams/reuse_check.hpp"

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

  [[nodiscard]] BlockMap& blocks() noexcept { return blocks_; }
  [[nodiscard]] std::size_t page_bytes() const noexcept { return page_bytes_; }
  /// Unlike the account's figure, it includes evicted pages.
  [[nodiscard]] std::size_t reserved() const noexcept { return reserved_; }
  [[nodiscard]] std::size_t evicted() const noexcept { return evicted_; }
  /// How much of a run of blocks could go back to the source, once they are free.
  [[nodiscard]] std::size_t releasable(const Block& first, const Block& last) const noexcept {
    if (page_bytes_ != 0) return whole_pages_in(*first.region, first.address, last.end());
    return first.before == nullptr && last.after == nullptr ? last.end() - first.address : 0;
  }
  [[nodiscard]] std::size_t releasable(const Block& block) const noexcept {
    return releasable(block, block);
  }

  /// The runs of addresses that have memory behind them, in no order.
  virtual void list_mapped(std::vector<AddressRange>& ranges) const = 0;

  /// A block that needs no driver call and no wait, or null. Constant time.
  [[nodiscard]] Block* take_ready(Extent extent, const Timeline& timeline) {
    Block* block = blocks_.find(extent, timeline);
    if (block == nullptr) return nullptr;
    blocks_.reserve(2, nullptr);
    return &blocks_.take(*block, extent);
  }

  /// Frees a taken block. The free list for `stamp` was reserved.
  [[gnu::always_inline]] void free(Block& block, Stamp stamp) noexcept {
    const Address begin = block.address;
    const Address end = block.end();
    Block& whole = blocks_.put(block, stamp);
    if (whole.region->displaced_count != 0 && whole.size >= page_bytes_)
      send_back(whole, begin, end);
  }

  /// Drops the stamps that are over, so that their memory serves anyone. Passes over the blocks of
  /// `except`.
  template <typename IsOver>
  void collect_if(IsOver is_over, const Timeline* except = nullptr) {
    blocks_.collect(
        is_over, [&](Block& block) { free(block, {}); }, except);
  }
  void collect(const ReuseCheck& reuse, const Timeline* except = nullptr);

  /// The cheapest way to meet a request, if the heap may grow by `room` bytes.
  [[nodiscard]] virtual Plan plan(Extent extent, std::size_t room, const ReuseCheck& reuse,
                                  WaitPolicy policy) = 0;
  /// Carries out a plan whose growth is allowed. Null means that it changed the blocks instead, so
  /// plan again. A failure takes and reserves nothing.
  [[nodiscard]] virtual Block* commit(const Plan& plan, Allowance allowance, ReuseCheck& reuse) = 0;

  /// In place of `commit`, sets aside slots for `mapper` to fill without the lock: a long run of
  /// new pages, which count as reserved from now on, or else many that move. False if it has
  /// neither.
  [[nodiscard]] virtual bool claim(const Plan& /*plan*/, Allowance /*allowance*/,
                                   Mapper& /*mapper*/) {
    return false;
  }
  virtual void validate() const = 0;
  /// Returns memory whose work is over to the source, up to about `bytes`.
  virtual void release_idle(std::size_t bytes, const ReuseCheck& reuse) = 0;

 protected:
  Heap(MemoryAccount& account, std::size_t page_bytes)
      : account_(account), page_bytes_(page_bytes), placement_(blocks_, page_bytes) {}

  /// In bytes.
  [[nodiscard]] std::size_t whole_pages_in(const Region& region, Address begin,
                                           Address end) const noexcept {
    const std::size_t last = align_down(end - region.base, page_bytes_);
    return last - std::min(last, align_up(begin - region.base, page_bytes_));
  }

  /// Returns the pages of a free block that touch a range to their lowest addresses.
  virtual void send_back(Block& /*block*/, Address /*begin*/, Address /*end*/) noexcept {}

  /// Orders the caller after the blocks that cover a range. If one of them is held, this makes it
  /// free and returns false, as the plan's blocks have changed.
  [[nodiscard]] bool follow(Block& from, Address begin, Address end, ReuseCheck& reuse);

  void add_reserved(std::size_t bytes) noexcept {
    reserved_ += bytes;
    account_.add_reserved(bytes);
  }
  void drop_reserved(std::size_t bytes) noexcept {
    reserved_ -= bytes;
    account_.drop_reserved(bytes);
  }

  MemoryAccount& account_;
  const std::size_t page_bytes_;  ///< Zero for chunks.
  BlockMap blocks_;
  Placement placement_;
  std::size_t reserved_ = 0;
  std::size_t evicted_ = 0;
};

}  // namespace memlane::detail
