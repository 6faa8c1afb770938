#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include <memlane/detail/address_range.hpp>

#include "pool/large_block_hint.hpp"
#include "pool/main_heaps.hpp"
#include "pool/streams/stream_contexts.hpp"

namespace memlane::detail {

/// The blocks of the heaps that the streams' caches carve up. Every call needs the pool's lock.
class CacheSegments {
 public:
  CacheSegments(MainHeaps& heaps, StreamContexts& contexts, LargeBlockHint& hint) noexcept
      : heaps_(heaps), contexts_(contexts), hint_(hint) {}

  /// Gives a taken block to a cache whose lock is held, and returns it as that cache's one free
  /// block there. If it throws, the heap has the block back.
  [[nodiscard]] Block& add(StreamContext& context, Block& segment);
  /// Returns a cache's unused segments to the heaps. `prompt` has them fenced at once.
  void take_back(StreamContext& context, const ReuseCheck& reuse, bool prompt);
  void take_back_all(const ReuseCheck& reuse);

  /// The context whose cache has the segment around `address`, or null.
  [[nodiscard]] StreamContext* context_at(Address address) const noexcept;
  /// The heap's block for the segment that starts at `address`.
  [[nodiscard]] const Block& starting_at(Address address) const {
    return *segments_.at(address).block;
  }
  /// Lowest first.
  [[nodiscard]] std::vector<AddressRange> ranges() const;
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  /// Of the segments that lie outside the fine heaps.
  [[nodiscard]] std::size_t borrowed_bytes() const noexcept { return borrowed_bytes_; }
  [[nodiscard]] std::size_t peak_bytes() const noexcept { return peak_bytes_; }
  void validate() const;

 private:
  struct Segment {
    Block* block;
    StreamContext* context;
  };

  MainHeaps& heaps_;
  StreamContexts& contexts_;
  LargeBlockHint& hint_;
  std::map<Address, Segment> segments_;
  std::size_t bytes_ = 0;
  std::size_t borrowed_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
};

}  // namespace memlane::detail
