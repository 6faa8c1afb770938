// Arenas, and the graph captures that take their memory from them.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "pool/lanes.hpp"
#include "pool/space.hpp"

namespace memlane::detail {

class ArenaState {
 public:
  ArenaState(Ledger& ledger, Backing backing) noexcept
      : eager(ledger, backing, false), graphs(ledger, backing, false) {}

  /// Whether a graph that may use `graphs` still exists, as of the last sweep.
  [[nodiscard]] bool has_graphs() const noexcept { return !captures_.empty(); }
  [[nodiscard]] bool has_handle() const noexcept { return !handle.expired(); }

  Space eager;   ///< For streams that are not capturing.
  Space graphs;  ///< For captures alone: a graph uses its memory again at every launch.
  std::weak_ptr<const void> handle;
  std::set<ScopeId> graph_scopes;  ///< Of all that was ever allocated from `graphs`.

 private:
  friend class Arenas;

  struct Capture {
    std::uint64_t id = 0;
    std::weak_ptr<const void> graph;
  };
  /// The streams of one capture run in no order but the graph's, so each has its own lane.
  struct CapturedStream {
    std::uint64_t capture = 0;
    std::uint64_t key = 0;
    Lane* lane = nullptr;
  };

  std::vector<Capture> captures_;
  // Their work is pending until every capture's graph is gone.
  std::vector<CapturedStream> streams_;
};

/// Every call needs the pool's lock.
class Arenas {
 public:
  Arenas(Ledger& ledger, Backing backing, Lanes& lanes) noexcept
      : ledger_(ledger), backing_(backing), lanes_(lanes) {}

  /// An arena with no handle and no graph goes at the first sweep that finds it empty.
  [[nodiscard]] ArenaState& create() { return arenas_.emplace_back(ledger_, backing_); }

  /// Gives a caller whose stream is capturing its lane and arena. A capture that is new to the pool
  /// joins `wanted`, or else gets an arena of its own. `stream_key` tells its streams apart.
  void join(Caller& caller, Backend& backend, std::uint64_t stream_key, ArenaState* wanted);

  /// Ends the work of the arenas whose graphs are all gone.
  void sweep() noexcept;

  [[nodiscard]] const std::list<ArenaState>& all() const noexcept { return arenas_; }

 private:
  [[nodiscard]] Lane& lane_for(ArenaState& arena, std::uint64_t capture, std::uint64_t stream_key);
  static void hand_on_freed_blocks(ArenaState& arena);

  Ledger& ledger_;
  Backing backing_;
  Lanes& lanes_;
  std::list<ArenaState> arenas_;
  std::unordered_map<std::uint64_t, ArenaState*> by_capture_;
};

}  // namespace memlane::detail
