#pragma once

#include <cstddef>

#include "pool/pool_state.hpp"
#include "pool/stream_resolver.hpp"

namespace memlane::detail {

/// A framework's block; with no owner, none.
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
  /// The fast paths of that, for a block of the framework of `likely`, which should be its owner.
  /// It does nothing, and gives nothing, for any other case.
  [[nodiscard]] OwnedBlock try_deallocate_exclusive(void* pointer, StreamContext& likely);

  void record_use(const void* pointer, const Stream& stream);

 private:
  void deallocate_slowly(Address address, const Stream& stream);
  [[nodiscard]] bool free_in_cache(StreamContext& holder, Address address, Stamp stamp);
  /// False unless the stream has had the heaps to itself, and the block has no other users.
  [[nodiscard]] bool free_unshared(StreamContext& context, Address address, Stamp stamp);
  void take_back_surplus(StreamContext& holder) noexcept;
  void free_under_lock(Address address, const CallContext& call, Stamp stamp);
  void free_small(Address address, const CallContext& call, Stamp stamp);
  void free_large(BlockTable::Entry& entry, const CallContext& call, Stamp stamp);
  [[gnu::cold]] void defer_free(Address address, const CallContext& call, Stamp stamp);

  PoolState& pool_;
  StreamResolver& streams_;
};

}  // namespace memlane::detail
