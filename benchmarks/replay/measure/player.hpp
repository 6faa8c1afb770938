// Replays a trace in stretches that each have a time limit, so that a slow allocator is cut short.
#pragma once

#include <chrono>
#include <cstddef>

#include "replay/measure/replayer.hpp"

namespace memlane::bench {

using Seconds = std::chrono::duration<double>;

struct Stretch {
  std::size_t calls = 0;
  double ns_per_call = 0;
  bool complete = false;  ///< It made every call that was asked for.
};

class Player {
 public:
  /// Both outlive this object.
  Player(const Trace& trace, Allocator& allocator)
      : pass_{.steps = trace.steps}, replayer_(trace), allocator_(&allocator) {}

  /// Makes the next `calls`, or as many as `limit` allows, but at least one. After the trace's last
  /// step comes its first. Throws `ReplayFailure`.
  Stretch play(std::size_t calls, Seconds limit);

  /// The next call is then the trace's first.
  void free_live_blocks();

 private:
  Pass pass_;
  Replayer replayer_;
  Allocator* allocator_;
  std::size_t next_ = 0;
};

}  // namespace memlane::bench
