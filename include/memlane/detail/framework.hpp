// The allocators behind the PyTorch plug-in, free of PyTorch's types. They are not public API: the
// plug-in is compiled against the very headers that it ships with.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <memlane/export.hpp>
#include <memlane/pool.hpp>
#include <memlane/stream.hpp>

namespace memlane::detail::framework {

/// Names a private pool. Both zero means none.
using PoolId = std::pair<unsigned long long, unsigned long long>;  // NOLINT(google-runtime-int)

/// Sizes are rounded up to this, and addresses are multiples of it.
inline constexpr std::size_t kGrain = 512;
/// Blocks up to this size count as small.
inline constexpr std::size_t kLargestSmall = std::size_t{1} << 20;

struct StreamRef {
  int gpu = 0;
  NativeStream handle = nullptr;  ///< Null is the legacy default stream.
  /// Whether it outlives the allocator. Any other may be gone by the time its blocks are freed.
  bool is_lasting = false;
};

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

struct Stats {
  Usage all;
  Usage small;
  Usage large;
  Gauge reserved_bytes;  ///< Of the whole pool, whoever else uses it.
  std::size_t retries = 0;
  std::size_t failures = 0;
  std::size_t device_waits = 0;
};

struct BlockInfo {
  std::uintptr_t address = 0;
  std::size_t size = 0;
  std::size_t requested = 0;  ///< Zero for a range that is not live.
  NativeStream stream = nullptr;
  PoolId pool;
  bool is_shared = false;  ///< It lies in the shared pool, which has no segments.
};

/// A private pool's run of addresses, or a run of neighbouring live blocks in the shared pool.
struct SegmentInfo {
  std::uintptr_t address = 0;
  std::size_t size = 0;
  NativeStream stream = nullptr;
  PoolId pool;
  bool is_small = false;
  std::vector<BlockInfo> blocks = {};  ///< They tile it.
  /// Counts a private pool's segments as they came, so ranks can agree on an order.
  int number = 0;
};

struct BlockEvent {
  bool is_allocation = false;
  BlockInfo block;
  std::size_t reserved = 0;  ///< By the shared pool, after an allocation.
};

struct SegmentEvent {
  std::size_t position = 0;  ///< It comes before the block event with this index.
  bool is_new = false;
  SegmentInfo segment;
};

struct SegmentStory {
  std::vector<SegmentEvent> events;
  std::vector<SegmentInfo> segments;  ///< At the end. They add up to what is reserved.
};

/// Segments that account for the shared pool's blocks, through a history that ends with `live`.
[[nodiscard]] MEMLANE_API SegmentStory tell_segments(const std::vector<BlockEvent>& events,
                                                     const std::vector<BlockInfo>& live,
                                                     std::size_t reserved);

/// The user's own source of a private pool's memory. Both are called with no lock held.
struct SegmentSource {
  std::function<void*(std::size_t bytes)> allocate;  ///< Null when it has run out.
  std::function<void(void* pointer)> deallocate;
};

/// Told, with no lock held, of a private pool's segment that has just come or is about to go.
using SegmentObserver = std::function<void(const SegmentInfo& segment, bool is_new)>;

/// One GPU's memory on PyTorch's terms: a block is freed on the stream that it was allocated on,
/// and allocations can be routed to private pools, whose pages never move. It is thread-safe.
class MEMLANE_API GpuAllocator {
 public:
  explicit GpuAllocator(const Pool& pool);
  ~GpuAllocator();

  /// The process's allocator over that GPU's default pool.
  [[nodiscard]] static GpuAllocator& of(int gpu);
  /// Null if `of` has not been asked for it.
  [[nodiscard]] static GpuAllocator* opened(int gpu) noexcept;
  /// Calls `holds` on the process's allocators until it is true, and returns that one, or null.
  template <typename Holds>
  static GpuAllocator* find_owner(Holds holds) {
    for (int gpu = 0, end = opened_bound(); gpu != end; ++gpu) {
      GpuAllocator* each = opened(gpu);
      if (each != nullptr && holds(*each)) return each;
    }
    return nullptr;
  }

  [[nodiscard]] const Pool& pool() const noexcept;

  /// `bytes` is not zero. Throws `OutOfMemory`. What this has cached goes back before anyone's
  /// request to the pool fails.
  [[nodiscard]] BlockInfo allocate(std::size_t bytes, StreamRef stream);
  /// Each of these three gives nothing for a pointer that is not the start of a live block. In a
  /// forked child `deallocate` does nothing, and accepts any pointer. Streams other than the
  /// block's own get it only after the work on `current`, the stream in use at the free.
  std::optional<BlockInfo> deallocate(void* pointer,
                                      std::optional<StreamRef> current = std::nullopt) noexcept;
  [[nodiscard]] std::optional<BlockInfo> find(const void* pointer) const;
  /// Holds back the block's reuse for all that `stream` has queued by the time of the free.
  bool record_stream(const void* pointer, StreamRef stream);

  /// Returns idle memory to the device: that of one private pool that has no user left, or else of
  /// all such and of the shared pool. It waits for the device, unless allocations are being routed.
  void release_cached(PoolId only = {});
  /// Limits the pool to a share of the GPU's memory, but never raises the limit that it came with.
  void set_fraction(double fraction);
  [[nodiscard]] double fraction() const;
  /// Off, each new block is a driver allocation of its own.
  void set_caching(bool is_on);

  /// Adds a user to a private pool, which is made if it is new. Its segments are never joined, so
  /// that each can be registered with a network card.
  void retain_pool(PoolId id, SegmentSource source = {});
  void release_pool(PoolId id);
  [[nodiscard]] int pool_users(PoolId id) const;
  /// Whether its free memory may serve any request that would otherwise fail.
  void set_lends(PoolId id, bool lends);
  /// Gives each later block a segment of its own.
  void set_unsplit(PoolId id);
  /// Adds a user too, and sends the pool the requests that `filter` accepts. The latest route is
  /// asked first, under the allocator's lock.
  void begin_route(PoolId id, std::function<bool(NativeStream)> filter);
  void end_route(PoolId id);

  [[nodiscard]] std::vector<BlockInfo> live_blocks(PoolId id) const;
  /// Makes exactly `blocks`, from an earlier `live_blocks`, live. Returns those that were before.
  std::vector<BlockInfo> restore(PoolId id, const std::vector<BlockInfo>& blocks);

  [[nodiscard]] Stats stats() const;
  void reset_peaks();
  void reset_totals();
  /// Lowest address first.
  [[nodiscard]] std::vector<SegmentInfo> segments() const;
  void set_observer(SegmentObserver observer);

 private:
  struct MEMLANE_HIDDEN State;

  /// One more than the highest GPU that was opened.
  [[nodiscard]] static int opened_bound() noexcept;

  std::unique_ptr<State> state_;
};

/// A framework's own allocator never makes one stream wait for another, and programs count on that
/// for overlap and to avoid deadlock. This switches `stream_waits` off, unless the user has set it.
MEMLANE_API void avoid_stream_waits(const Pool& pool);

/// A block at a multiple of `kGrain`. It takes `bytes` rounded up to that, unless a guard should
/// see the true end. Throws `OutOfMemory`.
[[nodiscard]] MEMLANE_API void* allocate_on_grain(const Pool& pool, std::size_t bytes,
                                                  const Stream& stream);

/// Makes the pinned memory that pools get from now on usable in forked children, such as a data
/// loader's workers, as a framework's own is.
MEMLANE_API void share_pinned_with_children() noexcept;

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
