#pragma once

#include <cstddef>

#include "pool/pool_state.hpp"
#include "pool/stream_resolver.hpp"

namespace memlane::detail {

/// A framework's block, by its stream's context and its size. A null `owner` means no block.
struct OwnedBlock {
  StreamContext* owner = nullptr;
  std::size_t requested = 0;
};

/// Takes a pool's blocks back, each with the work that may still use it. A free needs no host
/// memory. A pointer that is no live block is an `InvalidPointer`.
class Deallocator {
 public:
  Deallocator(PoolState& pool, StreamResolver& streams) noexcept : pool_(pool), streams_(streams) {}

  void deallocate(void* pointer, const Stream& stream);
  /// For a block with no work pending but what `record_use` was told of.
  void deallocate_idle(void* pointer);
  /// For a block of `owner`, on its stream and with no call of the driver.
  void deallocate_exclusive(void* pointer, StreamContext& owner);
  /// The fast paths of `deallocate_exclusive`. They free a small block of `likely`, or a large one
  /// of any stream of its framework, that has no other users. Otherwise nothing is done, and the
  /// result has no owner.
  [[nodiscard]] OwnedBlock try_deallocate_exclusive(void* pointer, StreamContext& likely);

  void record_use(const void* pointer, const Stream& stream, Joining joining);

 private:
  [[gnu::noinline]] void deallocate_slowly(Address address, const Stream& stream);
  /// False unless the block is in that cache, and `stamp` is its stream's and its only work.
  [[nodiscard]] bool free_in_cache(StreamContext& holder, Address address, Stamp stamp);
  /// False unless the stream has had the heaps to itself, and the block has no other users.
  [[nodiscard]] bool free_unshared(StreamContext& context, Address address, Stamp stamp);
  // The two halves of `try_deallocate_exclusive`.
  [[nodiscard]] OwnedBlock free_exclusive_small(StreamContext& owner, Address address);
  [[nodiscard]] OwnedBlock free_exclusive_large(const Framework* framework, Address address);
  /// Returns a cache's empty segments to the heaps.
  [[gnu::noinline]] void take_back_surplus(StreamContext& holder) noexcept;
  /// For any block. It takes the pool's lock, which the next two need.
  [[gnu::noinline]] void free_under_lock(Address address, const CallContext& call, Stamp stamp);
  void free_small(Address address, const CallContext& call, Stamp stamp);
  void free_large(BlockTable::Entry& entry, const CallContext& call, Stamp stamp);
  [[gnu::cold]] void defer_free(Address address, const CallContext& call, Stamp stamp);

  PoolState& pool_;
  StreamResolver& streams_;
};

}  // namespace memlane::detail
