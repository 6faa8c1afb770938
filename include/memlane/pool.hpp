// The stream-ordered memory pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <memlane/device.hpp>
#include <memlane/export.hpp>
#include <memlane/stream.hpp>

namespace memlane {

namespace detail {
class ArenaState;
class PoolCore;
}  // namespace detail

/// Every block is aligned to at least this, and takes a multiple of it.
inline constexpr std::size_t kDefaultAlignment = 256;

/// Called with the size of a request that is about to fail. The request is tried again for as long
/// as the callback returns true and has freed a block. No lock is held, so it may use the pool. It
/// is not called for a copy's own scratch memory, or by `Pool::resume`.
using OutOfMemoryCallback = std::function<bool(std::size_t bytes)>;

/// How a pool looks for writes outside its blocks. Either way it is many times slower.
///
/// Fresh memory is filled with 0xFF. Red zones of at least 512 bytes, before the block and from its
/// requested end on, hold 0xFB. Freed memory holds 0xFE, and lies in a quarantine of 256 MiB or
/// 4096 blocks, which is emptied before a request fails. The peaks in `PoolStats` include the zones
/// and the quarantine. Streams stay asynchronous, but each allocation waits until its bytes have
/// been filled.
///
/// A block is checked once the work before its free has ended: at the free if there is none, else
/// at a later call or at exit. After 100 faults, a pool prints no more until `Pool::check_guards`
/// is called. Under PyTorch and CuPy the guard knows each array's exact size. It does not see:
/// - a write that stays inside the block, or that jumps over the red zone;
/// - growable buffers, or memory from an arena, a graph capture or a PyTorch `MemPool`;
/// - on a GPU, a write after free that is more than 1 MiB from both ends of the block, or that is
///   queued while a stream other than a default one still has work from before the free.
///
/// In strict mode a block takes at least 2 MiB. It keeps its alignment, so a red zone of up to 255
/// bytes, or 511 under PyTorch and CuPy, lies between its end and the unmapped page. Pinned and
/// managed memory get red zones only.
enum class GuardMode : std::uint8_t {
  off,
  on,      ///< Red zones round each block, poison in fresh and freed memory, and a quarantine.
  strict,  ///< Each block also ends at an unmapped page, and is unmapped once freed.
};

/// A field that is left unset is read from the variable named beside it.
struct PoolOptions {
  /// The most that the pool may reserve. `MEMLANE_LIMIT`, which covers only a device's own memory.
  /// Only an idle page can move or be released, so a smaller limit gets smaller pages: 2 MiB under
  /// a limit of less than 16 GiB, and up to 16 MiB from 64 GiB on.
  std::optional<std::size_t> limit = std::nullopt;
  MemoryKind kind = MemoryKind::device;
  /// False keeps every address on the same physical memory, for libraries that cache RDMA
  /// registrations. `MEMLANE_MOVE_PAGES`; true by default.
  std::optional<bool> move_pages = std::nullopt;
  /// True gives every request its own driver allocation, for compute-sanitizer and legacy IPC.
  /// `deallocate` may then wait for the whole device. `MEMLANE_PASS_THROUGH`; false by default.
  std::optional<bool> pass_through = std::nullopt;
  /// The share over peak live bytes that the pool may reserve before it moves pages instead.
  /// `MEMLANE_SLACK`; by default it adapts to how often pages move.
  std::optional<double> slack = std::nullopt;
  OutOfMemoryCallback on_out_of_memory = nullptr;
  /// `MEMLANE_GUARD`; off by default.
  std::optional<GuardMode> guard = std::nullopt;
  /// True prints the blocks that are still live when the pool or the process ends.
  /// `MEMLANE_REPORT_LEAKS`; false by default.
  std::optional<bool> report_leaks = std::nullopt;
  /// True has one stream wait for another's freed memory rather than the pool grow, which deadlocks
  /// if that one waits for work that is not queued yet. `MEMLANE_STREAM_WAITS`; false by default.
  std::optional<bool> stream_waits = std::nullopt;
  /// True uses host memory that the device can reach, rather than fail a request.
  /// `MEMLANE_SPILL`, which covers only a device's own memory; false by default.
  ///
  /// Arenas, graphs, PyTorch's private pools and growable buffers never spill, though other blocks
  /// are evicted for them. A block on the host cannot be shared with another process. Before CUDA
  /// 12.2 the driver has no host pages, so the request fails with an error that says so. On the
  /// CPU, spilling simply passes the limit.
  std::optional<bool> spill = std::nullopt;
  /// The most host memory that spilling may take; past it, a request throws `OutOfMemory`.
  /// `MEMLANE_SPILL_LIMIT`; by default all that leaves a tenth of the machine's or the container's
  /// memory free.
  std::optional<std::size_t> spill_limit = std::nullopt;
};

struct PauseOptions {
  /// The blocks that were allocated within a `Scope` of this tag, however deeply nested. A tag such
  /// as "engine/cache" covers only that nesting. Empty for all that are not paused yet.
  std::string tag = {};
  /// False drops the contents, which are undefined after `resume`.
  ///
  /// Saved contents lie in the GPU's pinned pool, which keeps that memory for the next pause until
  /// it is trimmed. On the CPU they are ordinary host memory, so only dropping them frees any.
  ///
  /// In a pool that spills, saved contents stay usable at their addresses, at the speed of the
  /// link, though `resize` and sharing are refused. No other thread may use them during `pause` or
  /// `resume`, and between those calls it is an error to capture memlane's or PyTorch's copies of
  /// them. Such a pause moves each block whole or not at all, and is slower, because it gets new
  /// host memory each time. They count towards `spill_limit`, and past it `pause` throws
  /// `OutOfMemory` and changes nothing.
  bool keep_contents = true;
};

/// A live block.
struct Allocation {
  void* pointer = nullptr;
  std::size_t size_bytes = 0;  ///< As requested.
  std::string name;            ///< Its buffer's, if it has one.
  std::string scope;           ///< As `Scope::current` gave it.
  /// Innermost first, from the user's own code. Empty unless call sites were on.
  std::vector<std::string> call_stack;
  std::size_t spilled_bytes = 0;  ///< The part that is in host memory.
};

struct PoolStats {
  std::size_t live_bytes = 0;      ///< As requested.
  std::size_t reserved_bytes = 0;  ///< Physical memory held.
  /// Exact when one thread uses the pool; each further thread may put it off by up to 4 MiB.
  std::size_t peak_live_bytes = 0;
  /// Both peaks count from the start, or from `Pool::reset_peaks`.
  std::size_t peak_reserved_bytes = 0;
  std::uint64_t page_moves = 0;    ///< Idle pages mapped at another address.
  std::uint64_t driver_calls = 0;  ///< Requests to reserve, create, map, unmap or release memory.
  /// Handed out and not freed, paused ones included.
  std::size_t live_blocks = 0;
  /// Calls that succeeded.
  std::uint64_t allocations = 0;
  /// Calls that threw `OutOfMemory`.
  std::uint64_t failed_allocations = 0;
  /// Events that the pool recorded to order its memory.
  std::uint64_t events_recorded = 0;
  std::uint64_t stream_waits = 0;  ///< Times that one stream was made to wait for another.
  std::uint64_t host_waits = 0;    ///< Times that `allocate` blocked instead of failing.
  std::size_t paused_bytes = 0;    ///< Pages that `pause` has given back. They are not reserved.
  std::size_t spilled_bytes = 0;   ///< Host memory held for spilled blocks. It is not reserved.
  std::uint64_t spills = 0;        ///< Blocks that were made there, or evicted to it.
  /// The most that `spilled_bytes` has been.
  std::size_t peak_spilled_bytes = 0;
  std::uint64_t fetched_bytes = 0;  ///< Copied from there to the device, for one use each.
};

class Arena;

/// A shared handle to a pool of one kind of memory on one device. Every call is thread-safe.
/// When the last handle, arena and buffer are gone, the pool waits for the work on what was freed
/// and returns all its memory. That includes blocks that were never freed, whose work must be over.
///
/// Under `ulimit -v` the pool takes addresses in proportion to its memory, and an `OutOfMemory`
/// says when it is addresses or mappings that are lacking. A pinned pool grows by a request's size
/// rounded up to 2 MiB. For smaller requests it may grow by up to an eighth of what it holds, at
/// most 256 MiB, which later requests share.
///
/// Memory that is allocated, freed or given to `record_use` during a graph capture stays mapped,
/// and serves nothing else, until the graph, its copies and their launches are gone, even if the
/// pool's handle goes first. Within a capture a stream reuses what it has freed. What it freed
/// before the capture is out of reach until the capture ends, or memory runs out.
///
/// If a stream that memlane cannot keep alive frees or uses an older block during a capture, that
/// block waits until the pool is next given the stream. Failing that, or if the pool had not seen
/// the stream before, one `trim` has another thread wait for the device, and a later one releases
/// the block.
///
/// Other threads may free blocks on a stream while one captures it; the manual has the few
/// exceptions. Until a capture has allocated on the stream, a free or `record_use` there cannot
/// tell whose capture it is, and waits for it to end: for up to 20 ms, or 0.2 ms if this thread's
/// last such wait was in vain, and on a busy machine for up to 20 ms more. If it does end, the call
/// counts as made after it.
///
/// In a program that is built with AddressSanitizer, the CPU's pools mark the first 4 MiB of a
/// freed block until it is reused, and the bytes from a block's end to the next multiple of 256. A
/// block with work pending on a stream is not marked.
class MEMLANE_API Pool {
 public:
  explicit Pool(const Device& device, PoolOptions options = {});

  // A moved-from handle stays usable.
  Pool(const Pool&) noexcept = default;
  Pool& operator=(const Pool&) noexcept = default;
  ~Pool() = default;

  /// Memory for work on `stream`, or for work ordered after this call on it. With no stream, the
  /// memory has no pending work, so the host and every stream may use it at once. Zero bytes gives
  /// a distinct pointer. `alignment` is any power of two. Throws `OutOfMemory`.
  ///
  /// Before a request fails, the pool takes these steps in order:
  /// - It does all that needs no host wait: it moves idle pages, and has the stream wait for
  ///   others.
  /// - If the asking framework has freed memory, it waits for the whole device and takes that.
  /// - If there is an `OutOfMemoryCallback`, it takes the last step below early, and calls it.
  /// - It releases all idle memory, that of the device's other pools too if the device is full.
  /// - It waits on the host for pending work, until enough has ended.
  /// - It has PyTorch release the unused memory of its graph pools and `MemPool`s. For a request of
  ///   CuPy's, it may collect garbage.
  /// - If it could help, it waits for the whole device and takes the other frameworks' caches.
  ///
  /// A request that is made by work on a CPU stream waits for nothing.
  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream = {},
                               std::size_t alignment = kDefaultAlignment) const;

  /// Frees a block once the work queued so far on `stream` ends; with no stream, the work on the
  /// default stream. A null pointer is ignored. Throws `InvalidPointer` for any other pointer that
  /// is not a live block of this pool.
  ///
  /// It succeeds after an error that sticks to the GPU's context. It also succeeds when the host
  /// has no memory left, though it may then wait for a stream that the pool has never seen. In that
  /// state it throws only if it is a capture's first use of the pool, or comes from a CPU stream's
  /// own work on such a new stream.
  void deallocate(void* pointer, const Stream& stream = {}) const;

  /// Holds back the block's reuse for work on another stream, of any device. Call it after
  /// queuing that work.
  void record_use(const void* pointer, const Stream& stream) const;

  /// Returns idle memory to the device until at most `keep_bytes` are reserved, and gives the
  /// bytes released. Memory with pending work stays, and so does what PyTorch and CuPy have cached.
  ///
  /// On a pool of plain allocations this may wait for the whole device. A GPU's pool that is
  /// trimmed after every step, and has memory to spare, puts blocks from 64 MiB in pages of 128
  /// MiB, which come and go faster.
  std::size_t trim(std::size_t keep_bytes = 0) const;  // NOLINT(modernize-use-nodiscard)

  /// Gives the pages of live blocks back to the device, keeps their addresses, and returns the
  /// bytes paused. It first waits for all work on the GPUs in use and on the CPU's streams, and
  /// trims the pool. Another thread's copy or fill either ends before the pages go, or is refused.
  ///
  /// Until `resume` the blocks may be freed, but not used (`PauseOptions::keep_contents` has the
  /// exception). A copy, fill, export or `resize` throws `std::logic_error`. Any other access
  /// faults, be it from a kernel, a graph or an earlier export such as a NumPy array or a protocol
  /// 5 pickle under way; on a GPU that ends the context. New blocks, under any tag, get other pages
  /// and are not paused.
  ///
  /// A page stays if it also holds a live block from outside the pause, and so does graph memory
  /// that captures under other tags have used. cuBLAS's workspaces and the graph state of PyTorch's
  /// random generator are never paused, nor are graph pools and `MemPool`s that were filled outside
  /// any scope.
  ///
  /// Throws `std::invalid_argument` if nothing has the tag, and `std::logic_error` if it is paused
  /// already, or some of it is shared with another process. It is also an error to pause memory
  /// under a `ScopedPin`, a pool in guard mode or one of plain allocations, and to pause from a
  /// stream's own work. No graph capture may be under way: one of PyTorch's, or on a stream that
  /// the pool knows, gives `CaptureError`, and any other stays valid.
  std::size_t pause(const PauseOptions& options = {}) const;  // NOLINT(modernize-use-nodiscard)
  /// Undoes the `pause` of the same tag, and returns when the contents are back. Throws
  /// `std::logic_error` if there was none. After `OutOfMemory` all is still paused, and intact.
  ///
  /// The physical pages are new. Those of large blocks that were freed meanwhile do not come back.
  void resume(std::string_view tag = {}) const;
  [[nodiscard]] bool is_paused(std::string_view tag = {}) const;

  /// Whether `pointer` is the start of a live block of this pool.
  [[nodiscard]] bool owns(const void* pointer) const;

  [[nodiscard]] Arena create_arena() const;

  [[nodiscard]] PoolStats stats() const;
  /// Sets both peaks to the current figures.
  void reset_peaks() const;
  /// The live blocks, largest first.
  [[nodiscard]] std::vector<Allocation> snapshot() const;

  [[nodiscard]] GuardMode guard() const noexcept;
  /// Waits for the work on freed blocks, checks every red zone and all poison, and gives the faults
  /// found since the last call, up to 100. Each was printed too. Throws `std::logic_error` unless
  /// the pool is in guard mode.
  [[nodiscard]] std::vector<std::string> check_guards() const;

  [[nodiscard]] std::optional<std::size_t> limit() const;
  /// A limit below what is reserved trims the pool and stops its growth; live blocks stay.
  void set_limit(std::optional<std::size_t> limit) const;
  void set_out_of_memory_callback(OutOfMemoryCallback callback) const;

  [[nodiscard]] Device device() const noexcept;
  /// On the CPU, `MemoryKind::host` unless `shared` was asked for.
  [[nodiscard]] MemoryKind kind() const noexcept;

  bool operator==(const Pool&) const noexcept = default;

  // For the library itself; not public API.
  explicit Pool(std::shared_ptr<detail::PoolCore> core) noexcept;
  [[nodiscard]] detail::PoolCore& core() const noexcept { return *core_; }

 private:
  std::shared_ptr<detail::PoolCore> core_;
};

/// A part of a pool whose pages serve no one else and never move. They count towards the pool's
/// limit and statistics, and its blocks are freed through the pool.
///
/// While the arena has a handle, its idle pages are released only by `trim`, and when a request
/// would otherwise fail.
class MEMLANE_API Arena {
 public:
  /// As `Pool::allocate`. On a capturing stream it calls `share_with_capture` first.
  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream = {},
                               std::size_t alignment = kDefaultAlignment) const;

  /// Makes the capture under way on `stream` take its memory from this arena. Call it before the
  /// capture first uses the pool. Graphs that share an arena reuse each other's freed blocks, so
  /// they are captured one after another and never run at the same time, and launching one may
  /// overwrite the results of those captured after it.
  void share_with_capture(const Stream& stream) const;

  [[nodiscard]] std::size_t reserved_bytes() const;
  [[nodiscard]] const Pool& pool() const noexcept { return pool_; }

  Arena(const Arena&) noexcept = default;
  Arena& operator=(const Arena&) noexcept = default;
  ~Arena() = default;

  // For the library itself; not public API.
  Arena(const Pool& pool, std::shared_ptr<detail::ArenaState> state) noexcept;

 private:
  Pool pool_;
  std::shared_ptr<detail::ArenaState> state_;
};

}  // namespace memlane
