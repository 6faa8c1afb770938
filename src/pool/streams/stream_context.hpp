// What the pool keeps for one stream, and how one call sees it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "device/access.hpp"
#include "device/stream_id.hpp"
#include "pool/blocks/stream_cache.hpp"
#include "pool/streams/framework.hpp"
#include "sync/timeline.hpp"

namespace memlane::detail {

class ArenaState;

inline constexpr std::size_t kCacheLine = 64;

/// A context lives as long as its pool, and passes to another stream when its work is over.
struct alignas(kCacheLine) StreamContext {
  explicit StreamContext(std::size_t index) : timeline(index) {}

  /// Notes a graph that was captured on this exclusive stream, and says whether it is new. Needs
  /// the pool's lock.
  bool hold_for(const std::weak_ptr<const void>& graph);
  /// Whether any of those graphs is alive. Needs the pool's lock.
  [[nodiscard]] bool has_graphs() noexcept;
  /// Whether a barrier leaves it out. Needs the pool's lock.
  [[nodiscard]] bool is_spared(Emptier emptier) noexcept {
    if (!serves_another_than(emptier.framework)) return false;
    return !emptier.takes_from_others || has_graphs() ||
           (emptier.unless != nullptr && emptier.unless->load());
  }
  /// Whether it is an exclusive stream, but not of `own`, which may be null.
  [[nodiscard]] bool serves_another_than(const Framework* own) const noexcept {
    return framework != nullptr && framework != own;
  }

  std::atomic<StreamId> key;              ///< The stream that it serves, if any.
  std::atomic<int> pins{0};               ///< Calls under way on a bare handle.
  std::atomic<bool> was_captured{false};  ///< `graphs` has had an entry.
  // These four are set once, for an exclusive stream, whose context is never closed.
  const Framework* framework = nullptr;  ///< It may have been destroyed.
  HeapGroup* frameworks_heaps = nullptr;
  Stream exclusive_stream;
  StreamId exclusive_handle;
  Timeline timeline;
  StreamCache cache;

  // Under the pool's lock.
  StreamId handle;  ///< Set only if it is for bare streams.
  /// Of an exclusive stream: the large bytes that it has freed since the last barrier, less those
  /// that it has taken again.
  std::size_t withheld = 0;
  std::vector<std::weak_ptr<const void>> graphs;  ///< Captured on an exclusive stream.
  std::shared_ptr<const void> keeper;             ///< Keeps the timeline's owned handle valid.
  std::vector<std::uint64_t> waited;  ///< By timeline: the tick that this stream has waited for.
  // For `DeferredFrees`: this context's deferred blocks, linked by `bin_next`, and the latest tick
  // of this timeline that any deferred block must follow.
  Block* deferred = nullptr;
  std::uint64_t deferred_tick = 0;
};

/// The stream of one call.
struct CallContext {
  enum class Kind : std::uint8_t {
    owned,   ///< The pool can record on it later, so a free needs no event.
    bare,    ///< The pool may use it only during this call.
    parked,  ///< A bare one that must not be touched even now, because of a capture.
    /// The pool never records on it or makes it wait. What it frees serves only it until a barrier.
    exclusive,
    captured,  ///< Its work runs whenever the graph does.
    host,      ///< No stream: it takes only memory whose work is over.
  };

  CallContext() noexcept = default;
  explicit CallContext(StreamContext& host_context) noexcept : context(&host_context) {}
  ~CallContext() {
    if (pinned != nullptr) pinned->pins.fetch_sub(1);
  }
  CallContext(const CallContext&) = delete;
  CallContext& operator=(const CallContext&) = delete;

  /// For an owned or exclusive stream that is not capturing.
  void set_owned(StreamContext& owned_context, const Stream& owned, bool is_cpu) noexcept {
    kind = Access::state(owned)->is_exclusive() ? Kind::exclusive : Kind::owned;
    knows_when_idle = is_cpu;
    context = &owned_context;
    stream = owned.native();
  }

  /// Stands for the work queued on the stream so far. `prompt` asks for a fence even where one
  /// could be recorded later. Needs no lock.
  [[nodiscard]] Stamp stamp(bool prompt) const noexcept {
    if (kind == Kind::owned && !prompt && !knows_when_idle) {
      return context->timeline.open_stamp();
    }
    return make_stamp(prompt);
  }

  [[nodiscard]] bool takes_no_fence() const noexcept {
    return kind == Kind::exclusive || kind == Kind::parked;
  }
  /// Also true if the capture has been invalidated.
  [[nodiscard]] bool is_in_capture() const noexcept {
    return kind == Kind::captured || before_capture != nullptr;
  }
  /// What a capturing stream had queued before its capture.
  [[nodiscard]] Stamp work_before_capture() const noexcept {
    return before_capture != nullptr ? before_capture->timeline.unfenced_stamp() : Stamp{};
  }
  /// Whether the block was handed out to this stream in the capture under way.
  [[nodiscard]] bool has_captured(const Block& block) const noexcept {
    return kind == Kind::captured && block.stamp.timeline == &context->timeline &&
           block.stamp.tick == context->timeline.open_tick();
  }

  Kind kind = Kind::host;
  bool knows_when_idle = false;  ///< A CPU stream can say that it has no work, and needs no stamp.
  StreamContext* context = nullptr;
  NativeStream stream = nullptr;
  /// In a capture: the context for the work that the stream queued before it, if any.
  StreamContext* before_capture = nullptr;
  ArenaState* capture_arena = nullptr;
  StreamContext* pinned = nullptr;  ///< A bare stream's, until the call ends.

 private:
  [[nodiscard]] Stamp make_stamp(bool prompt) const noexcept;
};

}  // namespace memlane::detail
