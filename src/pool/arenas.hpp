// Arenas, and the graph captures that take their memory from them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "pool/pages/heap_group.hpp"
#include "pool/streams/stream_contexts.hpp"

namespace memlane::detail {

/// Pages that serve only one arena's users, and never move.
class ArenaState {
 public:
  ArenaState(MemoryAccount& account, Backing backing) noexcept
      : eager(account, backing, false), graphs(account, backing, false) {}

  /// Whether a graph that may use `graphs` still exists, as of the last sweep.
  [[nodiscard]] bool has_graphs() const noexcept { return !captures.empty(); }

  HeapGroup eager;   ///< For streams that are not capturing.
  HeapGroup graphs;  ///< For captures alone: a graph uses its memory again at every launch.
  std::set<ScopeId> graph_scopes;        ///< Of all that was ever allocated from `graphs`.
  const Framework* framework = nullptr;  ///< Set if its blocks are that one's segments.

  // The rest is what `Arenas` keeps about it.
  struct Capture {
    std::uint64_t id = 0;
    std::weak_ptr<const void> graph;
  };
  /// The streams of one capture run in no order but the graph's, so each has its own context.
  struct CapturedStream {
    std::uint64_t capture = 0;
    StreamId key;
    StreamContext* context = nullptr;
    std::shared_ptr<NativeEvent> last_call = nullptr;  ///< Of a bare stream.
  };

  [[nodiscard]] std::size_t reserved() const noexcept {
    return eager.reserved() + graphs.reserved();
  }
  [[nodiscard]] bool is_unused() const noexcept {
    return !has_handle && !has_graphs() && reserved() == 0;
  }

  std::list<ArenaState>::iterator position;
  bool has_handle = false;  // As of the last sweep.
  bool is_due = false;      // For the sweep under way.
  ArenaState* next_due = nullptr;
  std::vector<Capture> captures;
  // Their work is pending until every capture's graph is gone.
  std::vector<CapturedStream> streams;
};

/// Every call needs the pool's lock. Only `all` and `remove_unused` take longer with more arenas.
class Arenas {
 public:
  Arenas(MemoryAccount& account, Backing backing, StreamContexts& contexts) noexcept
      : account_(account), backing_(backing), contexts_(contexts) {}

  /// An arena with no handle and no graph goes once it is found empty.
  [[nodiscard]] ArenaState& create();
  /// The handle may be dropped on any thread, with no lock, and even after the pool.
  [[nodiscard]] std::shared_ptr<ArenaState> create_with_handle();

  /// Gives a caller whose stream is capturing its context and arena. A capture that is new to the
  /// pool joins `wanted`, or else gets an arena of its own. `stream_key` tells its streams apart,
  /// and `eager_kind` is the kind that the call would have outside a capture.
  void join(CallContext& call, CallContext::Kind eager_kind, Backend& backend,
            const CaptureVisit& visit, StreamId stream_key, ArenaState* wanted);

  /// Notes the handles that were dropped, and ends the work of the arenas whose graphs are all
  /// gone.
  void sweep() noexcept;
  void remove_unused() noexcept;

  /// Has `release` return memory of the arenas that have no handle. They take turns, the latest to
  /// lose its handle first, until a few of them have returned nothing.
  template <typename Release>
  void visit_ownerless(Release release) {
    for (std::size_t left = ownerless_, misses = 0; left != 0 && misses != kMostMisses; --left) {
      turn_ = whose_turn();
      ArenaState& arena = *turn_++;
      const std::size_t before = arena.reserved();
      release(arena);
      if (arena.is_unused()) {
        remove(arena);
      } else if (arena.reserved() == before) {
        ++misses;
      }
    }
  }

  [[nodiscard]] const std::list<ArenaState>& all() const noexcept { return arenas_; }

 private:
  using Position = std::list<ArenaState>::iterator;
  class DroppedHandles;

  /// More than most programs have arenas without a handle, and few enough to cost microseconds.
  static constexpr std::size_t kMostMisses = 32;

  [[nodiscard]] Position whose_turn() noexcept {
    return turn_ == arenas_.end() || turn_->has_handle ? arenas_.begin() : turn_;
  }
  /// Moves an arena from the back of the list to those that have no handle.
  void disown(ArenaState& arena) noexcept;
  void remove(ArenaState& arena) noexcept;
  [[nodiscard]] ArenaState::CapturedStream& stream_in(ArenaState& arena, std::uint64_t capture,
                                                      StreamId stream_key);
  static void hand_on_freed_blocks(ArenaState& arena);

  MemoryAccount& account_;
  Backing backing_;
  StreamContexts& contexts_;
  std::list<ArenaState> arenas_;  // Those with no handle come first.
  std::size_t ownerless_ = 0;
  Position turn_ = arenas_.end();
  std::shared_ptr<DroppedHandles> dropped_;  // Null before the first handle.
  std::unordered_map<std::uint64_t, ArenaState*> by_capture_;
};

}  // namespace memlane::detail
