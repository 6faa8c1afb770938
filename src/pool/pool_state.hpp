// The data that the parts of one pool share, and the lock that guards it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <memlane/pool.hpp>

#include "pool/blocks/block_table.hpp"
#include "pool/heap_set.hpp"
#include "pool/large_block_hint.hpp"
#include "pool/live_gauge.hpp"
#include "pool/reclaim_chain.hpp"

namespace memlane::detail {

/// Memory that a framework has from the driver, and which counts as the pool's.
struct ExternalBlock {
  std::size_t bytes;
  Origin origin;
};

/// Locks nest in this order: the pool's, one stream cache's, one timeline's.
struct PoolState {
  /// With a `source`, the memory comes from there and not from the device.
  PoolState(const Device& device, const PoolOptions& options, std::shared_ptr<MemorySource> source);

  // These need no lock.
  [[nodiscard]] std::string describe() const;
  [[noreturn]] void reject_pointer(const char* operation, Address address) const;
  /// Runs `visit` on the live block at `address` under the locks that guard it; false if none.
  template <typename Visit>
  bool with_block(Address address, Visit visit);

  // These need the lock.
  [[nodiscard]] PoolStats count();
  /// The most that may be reserved for a request of `framework`, which may be null: the lower of
  /// the pool's limit, and the framework's quota with all that the pool's other users hold.
  [[nodiscard]] std::optional<std::size_t> limit_for(const Framework* framework) const noexcept;
  /// Whether `bytes` more cannot fit beside `live_bytes`, under the pool's limit or the quota.
  [[nodiscard]] bool exceeds_limits(const Framework* framework, std::size_t bytes,
                                    std::size_t live_bytes) const noexcept;
  /// The pool's limit, or the lower one that spilling has found.
  [[nodiscard]] std::optional<std::size_t> common_limit() const noexcept;
  /// Whether `wanted` live bytes cannot fit under a limit, whatever is done.
  [[nodiscard]] bool exceeds(std::optional<std::size_t> limit, std::size_t wanted) const noexcept {
    return limit && wanted - std::min(wanted, heaps.unreserved()) > *limit;
  }
  /// Makes a taken block of a heap live. Any such block counts as large, whatever its size.
  /// `large_blocks` has room for it.
  [[gnu::always_inline]] void add_large(Block& block, std::size_t bytes,
                                        const Origin& origin) noexcept {
    block.requested = bytes;
    block.origin = origin;
    large_blocks.insert(block);
    live.add_large(bytes);
    if (heaps.spill) heaps.spill->note_live(live.large());
    if (origin.owner != nullptr) heaps.note_taken(*origin.owner, block.size);
    ++large_allocations;
  }
  /// Takes a large block off the live ones. It stays taken, for the caller to free.
  [[gnu::always_inline]] void remove_large(BlockTable::Entry& entry) noexcept {
    const Block& block = *entry.block;
    live.remove_large(block.requested);
    if (block.origin.owner != nullptr) heaps.note_freed(*block.origin.owner, block.size);
    heaps.main.of(block.origin.owner).note_large_free(*block.region->heap);
    large_blocks.erase(entry);
  }
  void validate();

  // Read without the lock on every call, so kept apart from what is written under it.
  Backend& backend;
  const PoolSettings settings;
  const bool is_cpu;
  const std::shared_ptr<MemorySource> own_source;  ///< Null but for a dry pool.
  const Stream default_stream;
  LargeBlockHint large_hint;
  StreamContexts contexts{backend};
  LiveGauge live;

  alignas(kCacheLine) SpinLock mutex;  ///< Taken through a `PoolLock`, for what follows.
  HeapSet heaps;
  BlockTable large_blocks;
  std::map<Address, ExternalBlock> external_blocks;
  std::uint64_t large_allocations = 0;
  std::uint64_t failed_allocations = 0;
  std::uint64_t host_waits = 0;

  // These have their own synchronization.
  ReclaimChain reclaim_chain;
  std::atomic<bool> serves_frameworks{false};
  /// Threads that are mapping or freeing memory without the lock, so that the account is not exact.
  std::atomic<int> unlocked_driver_work{0};
};

/// Holds a pool's lock, and afterwards destroys what was discarded under it.
class PoolLock {
 public:
  [[gnu::always_inline]] explicit PoolLock(PoolState& pool) noexcept : pool_(pool) {
    pool.mutex.lock();
  }
  /// Throws in a forked child that has lost the device.
  PoolLock(PoolState& pool, const char* operation) : pool_(pool) {
    pool.backend.require_usable(operation);
    pool.mutex.lock();
  }
  [[gnu::always_inline]] ~PoolLock() {
    pool_.heaps.account.discards.empty() ? pool_.mutex.unlock() : unlock_and_discard();
  }
  PoolLock(const PoolLock&) = delete;
  PoolLock& operator=(const PoolLock&) = delete;

 private:
  void unlock_and_discard() noexcept;

  PoolState& pool_;
};

template <typename Visit>
bool PoolState::with_block(Address address, Visit visit) {
  const PoolLock lock(*this);
  Block* block = large_blocks.find(address).block;
  std::unique_lock<SpinLock> cache_lock;
  if (StreamContext* holder = block == nullptr ? heaps.segments.context_at(address) : nullptr) {
    cache_lock = std::unique_lock(holder->cache.lock());
    block = holder->cache.find(address);
  }
  if (block != nullptr) visit(*block);
  return block != nullptr;
}

}  // namespace memlane::detail
