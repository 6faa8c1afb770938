// The state behind a `Pool`. Its calls are defined by topic: `pool_core.cpp` (life and
// statistics), `pool_callers.cpp`, `pool_allocate.cpp`, `pool_deallocate.cpp`, `pool_reclaim.cpp`,
// `pool_owned.cpp`, `pool_watched.cpp`, `pool_guarded.cpp` and `pool_growing.cpp`.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <memlane/error.hpp>
#include <memlane/pool.hpp>

#include "device/access.hpp"
#include "device/fork.hpp"
#include "device/stream_state.hpp"
#include "origin/watchers.hpp"
#include "pool/barrier.hpp"
#include "pool/block_table.hpp"
#include "pool/guard/sentry.hpp"
#include "pool/inventory.hpp"
#include "pool/live_gauge.hpp"
#include "pool/named_blocks.hpp"
#include "pool/pauses.hpp"
#include "pool/reclaim_chain.hpp"
#include "pool/stock.hpp"

namespace memlane::detail {

/// Reserved bytes: now, at their peak, and all that were ever added.
struct Reservations {
  std::size_t current = 0;
  std::size_t peak = 0;
  std::size_t ever = 0;
};

/// A framework's live block; with no owner, none.
struct OwnedBlock {
  const Owner* owner = nullptr;
  std::size_t requested = 0;
};

/// Locks nest in this order: the pool's, one stream cache's, one timeline's.
class PoolCore final : public std::enable_shared_from_this<PoolCore>,
                       public StreamObserver,
                       private ForkParticipant {
 public:
  PoolCore(const Device& device, PoolOptions options, std::shared_ptr<MemorySource> source);
  ~PoolCore();

  [[nodiscard]] static PoolCore& of(const Pool& pool) noexcept { return *pool.core_; }
  [[nodiscard]] static Pool handle_to(std::shared_ptr<PoolCore> core) noexcept {
    return Pool(std::move(core));
  }

  [[nodiscard]] bool has_pages() const noexcept { return stock_.backing == Backing::pages; }
  [[nodiscard]] Backend& backend() const noexcept { return backend_; }
  [[nodiscard]] MemoryKind kind() const noexcept { return settings_.kind; }
  [[nodiscard]] GuardMode guard() const noexcept { return settings_.guard; }

  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream, std::size_t alignment,
                               ArenaState* arena, const Origin& origin);
  void deallocate(void* pointer, const Stream& stream);
  /// For a block with no work pending but what `record_use` was told of.
  void deallocate_idle(void* pointer) {
    is_watched() ? deallocate_watched(pointer, {}, true) : deallocate_idle_plainly(pointer);
  }
  void record_use(const void* pointer, const Stream& stream);
  [[nodiscard]] bool owns(const void* pointer);
  std::size_t trim(std::size_t keep_bytes, bool with_spill = true);
  /// Runs `visit` under the lock that guards a live block. False if there is none, or in a forked
  /// child that has lost the device.
  bool with_origin(const void* pointer, const std::function<void(Origin&)>& visit);
  void note_rename(const void* pointer, std::string_view name);

  /// The most that any block can have.
  [[nodiscard]] std::size_t capacity() const noexcept { return stock_.ledger.traits.capacity; }
  /// A block with no pending work, and addresses to grow to `most` bytes. It is freed as any other.
  [[nodiscard]] GrowingBlock allocate_growing(std::size_t bytes, std::optional<std::size_t> most,
                                              const Origin& given);
  /// Returns the pages and addresses of growing blocks that are gone, if their work is over.
  void release_dropped() noexcept;
  /// Keeps the pages of the first `keep_bytes` too. `finish_work` is called before any page goes,
  /// and waits for the work that `record_use` was not told of. Calls on one block do not overlap.
  void resize(void* pointer, std::size_t bytes, std::size_t keep_bytes,
              const std::function<void()>& finish_work);

  [[nodiscard]] Pauses& pauses() noexcept { return pauses_; }

  [[nodiscard]] std::shared_ptr<ArenaState> create_arena();
  void share_with_capture(ArenaState& arena, const Stream& stream);
  [[nodiscard]] std::size_t reserved_by(const ArenaState& arena);

  [[nodiscard]] PoolStats stats();
  [[nodiscard]] Reservations reservations();
  void reset_peaks();
  [[nodiscard]] std::optional<std::size_t> limit();
  void set_limit(std::optional<std::size_t> limit);
  void set_callback(OutOfMemoryCallback callback);

  [[nodiscard]] ReclaimChain& reclaim_chain() noexcept { return reclaim_chain_; }
  /// For a step that has freed memory: tries the request, and again with all idle memory released.
  [[nodiscard]] bool release_and_attempt(const Shortage& shortage);
  /// For a wait for the whole device that the caller makes between the two.
  [[nodiscard]] Barrier begin_barrier(Barrier::Graphs graphs);
  void end_barrier(const Barrier& barrier) noexcept;
  /// Makes the wait too. False, with nothing done, on a thread that must not wait for the device.
  bool pass_barrier(Barrier::Graphs graphs = Barrier::Graphs::ignore);
  /// As `record_use`, for work on any stream.
  void hold_until_barrier(const void* pointer);
  /// Trims the pool, and waits for the device if that lets it release more. Returns the bytes.
  std::size_t release_all();

  /// What `framework` allocates on a stream with: it passes the result's stream, and names the
  /// result in the origin. It lasts as long as the pool, whatever becomes of the stream.
  [[nodiscard]] const Owner& owner_for(const void* framework, NativeStream handle);
  /// While `graph` lives, only a barrier that ignores graphs takes memory from the owner's stream.
  void hold_for_graph(const Owner& owner, const std::shared_ptr<const void>& graph);
  [[nodiscard]] OwnedBlock find_owned(const void* pointer, const void* framework);
  /// Frees a block of the framework of `current` on the block's own stream, with no call of the
  /// driver. It is quickest if that is the stream of `current`.
  OwnedBlock deallocate_owned(void* pointer, const Owner& current);
  /// Also keeps it for the graph that is being captured on the stream of `capturing`.
  OwnedBlock deallocate_owned_in_capture(void* pointer, const Owner& capturing);
  /// Counts memory that a framework has from the driver as live and reserved, and no longer.
  void add_outside(Interval range);
  /// Returns the bytes of `range` that were counted.
  std::size_t remove_outside(Interval range);
  /// Both rise with the ledger's counts of that name. They need no lock.
  [[nodiscard]] std::uint64_t growths() const noexcept { return stock_.ledger.growths.get(); }
  [[nodiscard]] std::uint64_t layout_changes() const noexcept {
    return stock_.ledger.layout_changes.get();
  }

  [[nodiscard]] Inventory& inventory() noexcept { return inventory_; }
  [[nodiscard]] std::vector<std::string> check_guards();
  /// Waits for nothing, and only prints.
  void check_guards_at_end() noexcept;
  /// Tells the recording of this pool and its live blocks, unless it knows them.
  void introduce() noexcept;

  /// For a pool with no handle left: true if it may now be destroyed. With `may_wait` it first
  /// waits for the work on its memory. A graph that is alive keeps it.
  [[nodiscard]] bool wind_down(bool may_wait) noexcept;
  PoolCore* next_ownerless = nullptr;  ///< The registry's.

 private:
  friend class Inventory;
  friend class Pauses;

  /// Holds the pool's lock, and afterwards destroys what was discarded under it.
  class Guard {
   public:
    explicit Guard(PoolCore& pool) noexcept : pool_(pool) { pool.lock_.lock(); }
    Guard(PoolCore& pool, const char* operation) : pool_(pool) {
      pool.backend_.require_usable(operation);
      pool.lock_.lock();
    }
    ~Guard() {
      if (pool_.stock_.ledger.discards.empty()) {
        pool_.lock_.unlock();
      } else {
        pool_.unlock_and_discard();
      }
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

   private:
    PoolCore& pool_;
  };

  struct Request {
    std::size_t bytes;
    Extent extent;
    Space& space;
    bool is_small;  ///< Served by a stream's cache.
    const Origin& origin;
    /// For a growing block: its heap. `bytes` is then what it gains, and `extent` its new size.
    PagedHeap* growing = nullptr;
    Block* grown = nullptr;  ///< Null until it is made.
  };
  using Events = std::vector<std::shared_ptr<NativeEvent>>;
  /// The work that keeps unused memory out of reach.
  struct Pending {
    Events events;
    bool needs_barrier = false;  ///< Some has no event.
    bool is_endless = false;     ///< Some cannot be waited for at all, as a graph's.
  };
  struct OutsideBlock {
    std::size_t bytes;
    Origin origin;
  };
  /// An allocation shows that its thread uses the stream. Any other call may come from any thread.
  enum class Purpose : std::uint8_t { allocate, release };

  /// The usual case of `identify`: a kept stream that the pool has seen, and is not capturing.
  [[nodiscard]] Lane* recall(const Stream& stream) const noexcept {
    const StreamState* state = Access::state(stream);
    if (state == nullptr || Access::backend(stream) != &backend_) return nullptr;
    Lane* lane = lanes_.recall(Lanes::key_of(*state));
    if (lane == nullptr || is_cpu_) return lane;
    return backend_.known_not_capturing(stream.native()) ? lane : nullptr;
  }
  [[nodiscard]] bool recall(Caller& caller, const Stream& stream) const noexcept {
    Lane* lane = recall(stream);
    if (lane != nullptr) caller.keep(*lane, stream, is_cpu_);
    return lane != nullptr;
  }
  /// Whether a call may take the short way, which knows nothing of watchers or pass-through.
  [[nodiscard]] bool is_ordinary() const noexcept {
    return !is_watched() && !settings_.pass_through && !backend_.is_lost();
  }
  /// Finds the lane of a stream of `backend`.
  void identify(Backend& backend, Caller& caller, const Stream& stream, const char* operation,
                Purpose purpose, ArenaState* arena = nullptr);
  void identify_bare(Backend& backend, Caller& caller, const char* operation);
  [[nodiscard]] Backend& backend_of(const Stream& stream) const;
  /// If the host has no memory for a new lane, the stream's work is left to a barrier.
  void identify_for_free(Caller& caller, const Stream& given, int attempt = 1);
  void stream_closing(std::uint64_t serial) noexcept override;

  [[nodiscard]] bool is_watched() const noexcept {
    return (watchers.load(std::memory_order_relaxed) | own_watchers_) != 0;
  }
  [[nodiscard]] bool is_recorded();
  [[nodiscard]] recording::PoolFacts facts();
  [[nodiscard]] void* allocate_watched(std::size_t bytes, const Stream& stream,
                                       std::size_t alignment, ArenaState* arena,
                                       const Origin& given);
  void deallocate_watched(void* pointer, const Stream& stream, bool is_idle);
  /// True if the block is a guarded one, so that there is no more to do.
  [[nodiscard]] bool record_use_watched(Address address, Backend& backend, const Stream& stream);
  void note_free(Address address, const Stream& stream);
  /// Tells the watchers of a growing block's new size, as of a free and an allocation.
  void note_size(Address address, std::size_t bytes, Origin origin, bool is_new);
  /// Tells them of a growth or a resume that has failed, as of a request.
  void note_failure(std::size_t bytes, const Origin& origin, const OutOfMemory& error);
  void show_sanitizer(Address address, std::size_t bytes, const Stream& stream);
  void hide_from_sanitizer(Address address, const Stream& stream);

  /// Null for a request that is not to be guarded.
  [[nodiscard]] void* allocate_guarded(std::size_t bytes, const Stream& stream,
                                       std::size_t alignment, const Origin& origin);
  [[nodiscard]] Plot map_plot(std::size_t least_bytes, std::size_t alignment);
  void take_back_plot(const Plot& plot);
  /// False if the block is not a guarded one.
  [[nodiscard]] bool release_guarded(Address address, const Stream& stream);

  [[nodiscard]] void* allocate_generally(std::size_t bytes, const Stream& stream,
                                         std::size_t alignment, ArenaState* arena,
                                         const Origin& origin);
  /// Both are null unless a block is ready for the lane's stream.
  [[nodiscard]] void* take_cached(Lane& lane, Extent extent, std::size_t bytes,
                                  const Origin& origin);
  [[nodiscard]] void* take_ready(Lane& lane, Extent extent, std::size_t bytes,
                                 const Origin& origin);
  [[nodiscard]] void* allocate_plainly(std::size_t bytes, const Stream& stream,
                                       std::size_t alignment, ArenaState* arena,
                                       const Origin& origin);
  [[nodiscard]] void* allocate_slowly(const Request& request, const Caller& caller);
  [[nodiscard]] void* try_allocate(const Request& request, const Caller& caller);
  [[nodiscard]] void* hand_out(Block& block, std::size_t bytes, const Origin& origin) noexcept;
  [[nodiscard]] void* try_spill(const Request& request, const Caller& caller);
  [[noreturn]] void fail(std::size_t bytes, std::size_t alignment);

  void add_reclaim_steps();
  [[nodiscard]] bool could_fit(const Shortage& shortage);
  [[nodiscard]] bool is_device_full(std::size_t bytes);
  [[nodiscard]] ReclaimChain::Outcome ask_callback(Shortage& shortage);
  [[nodiscard]] bool wait_for_frees(const Shortage& shortage);
  [[nodiscard]] bool wait_for_device(const Shortage& shortage);
  [[nodiscard]] Pending find_pending();

  [[nodiscard]] OwnedBlock free_owned_small(Address address, const Owner& current);
  [[nodiscard]] OwnedBlock free_owned_large(Address address, const void* framework);
  void add_outside(Interval range, const Origin& origin);

  void require_capacity(std::size_t bytes, const Origin& origin);
  void* grow(const Request& request);
  /// It needs the lock.
  [[nodiscard]] void* try_grow(const Request& request, const Caller& caller);
  /// False if some of that work cannot be waited for, as a graph's.
  [[nodiscard]] bool finish_uses(const Block& block);

  void deallocate_plainly(void* pointer, const Stream& stream);
  void deallocate_idle_plainly(void* pointer);
  [[nodiscard]] bool free_in_cache(Lane& owner, Address address, Stamp stamp);
  void take_back_surplus(Lane& owner) noexcept;
  void free_under_lock(Address address, const Caller& caller, Stamp stamp);
  [[nodiscard]] bool seems_large(Address address) const noexcept {
    return address - large_base_.load(std::memory_order_relaxed) <
           large_span_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool free_unshared(Lane& lane, Address address, Stamp stamp);
  void free_large(BlockTable::Entry& entry, const Caller& caller, Stamp stamp);
  [[gnu::always_inline]] void forget_large(BlockTable::Entry& entry) noexcept {
    const Block& block = *entry.block;
    live_.remove_large(block.requested);
    if (const Owner* owner = block.origin.owner) stock_.note_freed(*owner->lane, block.size);
    stock_.main.note_large_free(*block.region->heap);
    large_blocks_.erase(entry);
  }
  [[gnu::cold]] void postpone_free(Address address, const Caller& caller, Stamp stamp);
  [[noreturn]] void reject(const char* operation, Address address) const;
  /// Runs `visit` on the live block at `address` under the locks that guard it; false if none.
  template <typename Visit>
  bool with_block(Address address, Visit visit);

  /// It needs the lock.
  [[nodiscard]] PoolStats count();

  [[nodiscard]] std::string describe() const;
  void unlock_and_discard() noexcept;
  void before_fork() noexcept override;
  void after_fork(bool in_child) noexcept override;

  // Read without the lock on every call, so kept apart from what is written under it.
  Backend& backend_;
  const PoolSettings settings_;
  const bool is_cpu_;
  const std::shared_ptr<MemorySource> own_source_;  ///< Null but for a dry pool.
  const bool tells_sanitizer_;
  const std::uint8_t own_watchers_;  // Not zero if every call must take the watched path.
  bool is_parents_ = false;          // Shared memory, seen from a forked child.
  const Stream default_stream_;
  /// Where large blocks lately were. Only a hint of which table to look in first.
  std::atomic<Address> large_base_{0};
  std::atomic<std::size_t> large_span_{0};
  Lanes lanes_{backend_};
  LiveGauge live_;

  alignas(kCacheLine) SpinLock lock_;
  Stock stock_;
  BlockTable large_blocks_;
  Lane* failed_lane_ = nullptr;  // Never settles: it takes the frees on a device that has failed.
  std::shared_ptr<const OutOfMemoryCallback> callback_;
  std::map<std::pair<std::uint64_t, const void*>, Owner> owners_;  // By stream, then framework.
  std::map<Address, OutsideBlock> outside_;
  ReclaimChain reclaim_chain_;
  std::vector<std::shared_ptr<const ReclaimChain::Step>> own_steps_;
  std::atomic<int> discarding_{0};  // Threads that are destroying what was discarded.
  std::uint64_t large_allocations_ = 0;
  std::uint64_t failed_allocations_ = 0;
  std::uint64_t host_waits_ = 0;
  Pauses pauses_{*this};
  Inventory inventory_{*this};
  const std::string plot_name_;     // Its address marks the blocks that hold guarded ones.
  std::unique_ptr<Sentry> sentry_;  // Null unless in guard mode.
  std::optional<ForkRegistration> fork_registration_;  // A child cannot use a GPU's pool anyway.
};

template <typename Visit>
bool PoolCore::with_block(Address address, Visit visit) {
  const Guard guard(*this);
  Block* block = large_blocks_.find(address).block;
  std::unique_lock<SpinLock> cache_guard;
  if (Lane* owner = block == nullptr ? stock_.lane_at(address) : nullptr) {
    cache_guard = std::unique_lock(owner->cache.lock());
    block = owner->cache.find(address);
  }
  if (block != nullptr) visit(*block);
  return block != nullptr;
}

}  // namespace memlane::detail
