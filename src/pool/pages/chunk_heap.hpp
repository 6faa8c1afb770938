#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "pool/pages/heap.hpp"

namespace memlane::detail {

/// A heap over plain allocations, for memory that cannot move. A chunk goes back only when all of
/// it is idle.
class ChunkHeap final : public Heap {
 public:
  /// With `pass_through`, every plan is a new chunk of just the size asked for.
  ChunkHeap(MemoryAccount& account, bool pass_through)
      : Heap(account, 0), pass_through_(pass_through) {}
  ~ChunkHeap() override;

  Plan plan(Extent extent, std::size_t room, const ReuseCheck& reuse, WaitPolicy policy) override;
  Block* commit(const Plan& plan, Allowance allowance, ReuseCheck& reuse) override;
  void release_idle(std::size_t bytes, const ReuseCheck& reuse) override;
  void validate() const override;
  void list_mapped(std::vector<AddressRange>& ranges) const override;

 private:
  [[nodiscard]] std::size_t chunk_size_for(std::size_t bytes, std::size_t at_most) const noexcept;
  Block& take_from_new_chunk(Extent extent, std::size_t chunk_bytes);

  bool pass_through_;
  std::vector<std::unique_ptr<Region>> chunks_;
};

}  // namespace memlane::detail
