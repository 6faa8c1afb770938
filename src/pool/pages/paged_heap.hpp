#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "pool/pages/heap.hpp"
#include "pool/pages/page_claims.hpp"
#include "pool/pages/page_mover.hpp"
#include "pool/pages/page_table.hpp"

namespace memlane::detail {

/// A heap over reserved addresses, which pages fill on demand. Only idle pages ever move, so live
/// data never does. A moved page goes back to its lowest address as soon as it is idle again, which
/// costs no driver call; so a program's layouts repeat, and find the mappings made for them before.
class PagedHeap : public Heap {
 public:
  /// The first region has `region_bytes` of addresses, and each later one twice the last. If the
  /// process is short of addresses, they are in proportion to the heap's pages instead.
  PagedHeap(MemoryAccount& account, std::size_t page_bytes, std::size_t region_bytes, bool movable,
            AddressUse use = AddressUse::heap);
  ~PagedHeap() override;

  Plan plan(Extent extent, std::size_t room, const ReuseCheck& reuse, WaitPolicy policy) override;
  Block* commit(const Plan& plan, Allowance allowance, ReuseCheck& reuse) override;
  void release_idle(std::size_t bytes, const ReuseCheck& reuse) override;
  bool claim(const Plan& plan, Allowance allowance, Mapper& mapper) override;
  /// Sets aside up to about `bytes` of idle pages for `mapper` to release; none if there are only a
  /// few. They count as reserved until `publish`.
  void claim_idle(std::size_t bytes, const ReuseCheck& reuse, Mapper& mapper);
  /// Ends a claim, after `Mapper::run`, and gives the bytes for which that worked. New pages become
  /// idle blocks, and aliases inactive slots, which the next search finds.
  std::size_t publish(Mapper& mapper) noexcept;
  /// Gives back the empty regions that are of no further use.
  void tidy_regions(const ReuseCheck& reuse) noexcept;
  void validate() const override;
  void list_mapped(std::vector<AddressRange>& ranges) const override;

  // For pausing. No byte of an evicted page may be idle, so that none is handed out.
  [[nodiscard]] PageTable& table() noexcept { return table_; }
  void evict(Page& page) noexcept;
  void restore(Page& page);
  /// Releases the evicted pages that are free but for `pause`, and gives their addresses.
  [[nodiscard]] std::vector<Address> release_evicted(const Timeline& pause,
                                                     const ReuseCheck& reuse);
  /// Frees a taken block whose work is over, and releases the evicted pages that lie inside it.
  void free_evicted(Block& block, const ReuseCheck& reuse);

 protected:
  void add_region(std::size_t needed);

 private:
  void send_back(Block& block, Address begin, Address end) noexcept override {
    mover_.send_back(block, begin, end);
  }
  /// Gives back the regions that hold no block, with their idle pages.
  void release_unused_regions(const ReuseCheck& reuse);
  /// The window's pages that no other block can lie on. One under a paused block must get no alias.
  [[nodiscard]] std::span<Page* const> without_shared_ends(const Window& window,
                                                           Extent extent) const noexcept;
  /// Makes the highest idle pages whose work is over the leaving ones, up to about `bytes`.
  void choose_idle(std::size_t bytes, const ReuseCheck& reuse);
  /// Releases the leaving pages that can be unmapped, and drops the others from the list.
  void release_leaving(const ReuseCheck& reuse);
  /// For evicted pages that are gone for good.
  void drop_evicted(std::size_t bytes) noexcept;

  std::size_t region_bytes_;
  Mobility mobility_;
  PageTable table_;
  PageMover mover_{blocks_, table_};
  PageClaims claims_{account_, blocks_, table_};
  // Of the last moves that were claimed, until the next `commit`: their window, and how many of
  // its slots were left for new pages.
  AddressRange claimed_window_;
  std::size_t missing_after_claim_ = 0;
  // Scratch: the page for each slot of a window, and the pages that leave their active slots.
  std::vector<Page*> window_pages_;
  std::vector<Page*> leaving_;
};

}  // namespace memlane::detail
