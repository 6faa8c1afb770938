// A pool on the terms of PyTorch's and CuPy's own allocators, free of their types. This is not
// public API: the plug-ins are compiled against the very headers that they ship with.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include <memlane/detail/address_range.hpp>
#include <memlane/export.hpp>
#include <memlane/pool.hpp>
#include <memlane/stream.hpp>

namespace memlane::detail::framework {

/// Sizes are rounded up to this, and addresses are multiples of it.
inline constexpr std::size_t kGrain = 512;
/// Blocks up to this size count as small.
inline constexpr std::size_t kLargestSmall = std::size_t{1} << 20;

struct StreamRef {
  int gpu = 0;
  NativeStream handle = nullptr;  ///< Null is the legacy default stream.
  /// Whether it outlives the allocator. Any other may be gone even while it is current.
  bool is_lasting = false;
};

using detail::AddressRange;

struct Gauge {
  std::size_t current = 0;
  std::size_t peak = 0;
  std::size_t added = 0;
  std::size_t removed = 0;

  void add(std::size_t amount) noexcept {
    current += amount;
    added += amount;
    peak = std::max(peak, current);
  }
  void remove(std::size_t amount) noexcept {
    current -= amount;
    removed += amount;
  }
};

struct Usage {
  Gauge blocks;
  Gauge bytes;  ///< Rounded.
  Gauge requested_bytes;
};

/// What is live now.
struct Amount {
  std::size_t blocks = 0;
  std::size_t bytes = 0;
  std::size_t requested_bytes = 0;
};

/// Paused blocks are not counted, since they hold no memory.
struct Stats {
  Usage all;
  Usage small;
  Usage large;
  /// The framework's blocks, its cache and its segments, and the pool's `idle_bytes`.
  Gauge reserved_bytes;
  std::size_t small_reserved_bytes = 0;
  std::size_t idle_bytes = 0;  ///< The part of what is reserved that could serve new blocks.
  std::size_t retries = 0;     ///< Anyone's requests that had to wait for memory.
  std::size_t failures = 0;
};

struct BlockInfo {
  std::uintptr_t address = 0;
  std::size_t size = 0;
  std::size_t requested = 0;
  NativeStream stream = nullptr;
  bool is_ours = true;  ///< False for a block of another of the pool's users.
};

/// One framework's share of a pool. It is thread-safe, and keeps what programs count on:
///
/// - A freed block serves its own stream at once. It serves another, or is unmapped, only once this
///   cache is emptied or memory runs out. Both wait for the whole device, since any stream may
///   have been using it.
/// - A new block has no pending work but its own stream's.
/// - It waits for the device only when memory has run out, or to give memory back.
///
/// Streams are known by their handles, as the frameworks know them.
class MEMLANE_API Allocator {
 public:
  explicit Allocator(const Pool& pool);
  ~Allocator();

  [[nodiscard]] const Pool& pool() const noexcept;

  /// `bytes` is not zero. Throws `OutOfMemory`.
  [[nodiscard]] BlockInfo allocate(std::size_t bytes, NativeStream stream);
  /// Each of these three gives nothing for a pointer that is not the start of one of its blocks.
  /// `current` is the stream in use: a graph that is being captured there keeps the block. In a
  /// forked child this does nothing, and accepts any pointer.
  std::optional<BlockInfo> deallocate(void* pointer, StreamRef current = {}) noexcept;
  [[nodiscard]] std::optional<BlockInfo> find(const void* pointer) const;
  /// Holds back the block's reuse for all that `stream` has queued by the time of the free.
  bool record_stream(const void* pointer, StreamRef stream);

  /// Returns idle memory to the device, but not what other frameworks have cached. It waits for the
  /// device only if it has some to give up.
  void release_cached();
  /// Says that this thread is about to capture a graph on `stream`. While `graph` lives, what the
  /// stream frees is taken from it only by `release_cached`, or when this framework runs out.
  void hold_for_graph(NativeStream stream, const std::shared_ptr<const void>& graph);
  /// The same for a capture that this thread has begun. Other threads' frees need not ask for it.
  void join_capture(NativeStream stream);
  /// Called before that, it keeps other threads' later frees off the stream as the capture begins.
  void expect_capture(NativeStream stream) noexcept;

  /// Limits this framework, and no other, to a share of the device.
  void set_fraction(double fraction);
  [[nodiscard]] double fraction() const;
  /// The most that the pool may reserve for its requests, as things stand.
  [[nodiscard]] std::optional<std::size_t> limit() const;

  // For the memory that the framework gets by itself, as for its graphs.

  /// Counts a segment towards the pool's limit and statistics, and no longer.
  void add_segment(AddressRange segment);
  void remove_segment(AddressRange segment);
  /// Says what is live in those segments and in `PausableSegments`.
  void set_outside(Amount small, Amount large);
  /// What `limit` leaves for more segments; none if there is no limit.
  [[nodiscard]] std::optional<std::size_t> room() const;
  /// Frees memory step by step until `attempt` is true. False if it never is.
  bool reclaim(std::size_t bytes, const std::function<bool()>& attempt);
  /// `release` gives back the segments that are free, before anyone's request to the pool fails.
  void on_shortage(std::function<void()> release);
  /// `collect` frees what the framework's own allocator would before it failed. It is called inside
  /// `allocate`, only if another framework's cache would be emptied next.
  void before_taking_from_others(std::function<void()> collect);
  /// `hook` adds the addresses that no pause may take, or throws if there must be no pause now.
  void on_pause(std::function<void(std::set<std::uintptr_t>& kept)> hook);

  [[nodiscard]] Stats stats() const;
  void note_failure() noexcept;
  void reset_peaks();
  void reset_totals();
  /// These give the lowest address first: the pool's memory, the parts of it that are kept for
  /// small blocks, and all its live blocks.
  [[nodiscard]] std::vector<AddressRange> mapped() const;
  [[nodiscard]] std::vector<AddressRange> small_segments() const;
  [[nodiscard]] std::vector<BlockInfo> blocks() const;
  /// Changes whenever `mapped` does.
  [[nodiscard]] std::uint64_t layout_version() const noexcept;

  /// Only the library knows its members.
  struct MEMLANE_HIDDEN State;
  [[nodiscard]] MEMLANE_HIDDEN State& state() const noexcept { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

/// Segments in pages that never move, for a framework to carve up, which a pause takes with the
/// scope that they were used in. It is thread-safe.
class MEMLANE_API PausableSegments {
 public:
  explicit PausableSegments(Allocator& allocator) noexcept : allocator_(allocator) {}

  /// Whether this thread has a scope and the pool has pages, so that a pause may come.
  [[nodiscard]] bool are_wanted() const noexcept;

  /// Null if there is no room as things stand. It calls nothing of the program's.
  [[nodiscard]] void* allocate(std::size_t bytes);
  /// As `cudaFree`. False if it is not one of these.
  bool deallocate(void* segment);
  /// Notes that a block is handed out, to this thread's scope: from then on its segment is paused
  /// only with a scope that holds all its users. False, with nothing noted, if it is paused now.
  [[nodiscard]] bool admit(const void* block);
  [[nodiscard]] std::optional<AddressRange> find(const void* inside) const;
  /// Lowest address first.
  [[nodiscard]] std::vector<AddressRange> all() const;
  [[nodiscard]] static bool is_paused(AddressRange range) noexcept;

 private:
  Allocator& allocator_;
};

/// As `Allocator::release_cached`, for a framework that has none.
MEMLANE_API void release_cached(const Pool& pool);
/// What such frameworks and the pool's other users have freed, which anyone may have.
[[nodiscard]] MEMLANE_API std::size_t idle_bytes(const Pool& pool);

/// For a framework that does not say which streams use a block, and asks for blocks with no stream:
/// frees one for use after the next wait for the whole device. The second call is such a wait, and
/// leaves the other frameworks' caches alone.
MEMLANE_API void deallocate_after_device(const Pool& pool, void* pointer);
MEMLANE_API void wait_for_device(const Pool& pool);

/// Whether this thread can queue memlane's work on a live stream. It cannot on a created context's,
/// nor under any context that has a null stream of its own, such as a green one.
[[nodiscard]] MEMLANE_API bool can_borrow(const Device& gpu, NativeStream stream);

/// Makes the pinned memory that pools get from now on usable in forked children, such as a data
/// loader's workers, as a framework's own is.
MEMLANE_API void share_pinned_with_children() noexcept;

struct PinnedBlock {
  void* pointer = nullptr;
  /// Has the pool wait for the context that it was allocated under, before any memory goes back.
  std::shared_ptr<const void> context = nullptr;
};

/// A block with no pending work, aligned for direct I/O: to a page, or if it is smaller than one,
/// to a sector.
[[nodiscard]] MEMLANE_API PinnedBlock allocate_pinned(const Pool& pool, std::size_t bytes);
/// Frees it after the work on the stream that it was allocated under and on the current one, as far
/// as they are lasting. A graph that is being captured on the current one keeps it.
MEMLANE_API void deallocate_pinned(const Pool& pool, PinnedBlock block, StreamRef own,
                                   StreamRef current);

/// Pinned memory on PyTorch's terms: a freed block is ready at once, unless a stream was noted on
/// it. Making one calls `share_pinned_with_children`. It is thread-safe.
class MEMLANE_API PinnedAllocator {
 public:
  struct Stats {
    Usage live;
    Gauge reserved_bytes;
  };

  /// `pool_of(gpu)` gives a pool of pinned memory; by default that GPU's own.
  explicit PinnedAllocator(std::function<Pool(int)> pool_of = nullptr);
  ~PinnedAllocator();

  [[nodiscard]] void* allocate(std::size_t bytes, int gpu);
  void deallocate(void* pointer) noexcept;
  /// For a copy that this thread has just queued. A graph that has captured it keeps the block.
  /// `inside` is any address of a block. False if it is in none.
  bool record_stream(const void* inside, StreamRef stream);
  void release_cached();

  [[nodiscard]] Stats stats() const;
  void reset_peaks();
  void reset_totals();

 private:
  struct MEMLANE_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace memlane::detail::framework
