// Graph capture, on the fake driver or a real GPU.
#pragma once

#include <memory>

#include <memlane/stream.hpp>

namespace memlane::testing {

enum class CaptureMode { global, thread_local_only, relaxed };

/// A capture that begins when this is made, and the graph that comes of it.
class Graph {
 public:
  explicit Graph(const Stream& stream, CaptureMode mode = CaptureMode::global);
  /// Abandons a capture that was not ended, then calls `destroy`.
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Ends the capture; false if something had ruined it.
  [[nodiscard]] bool end();
  /// Ruins the capture with an illegal call.
  void ruin();
  void launch(const Stream& stream);
  /// Destroys the graph, and waits until the driver has dropped what the graph held. Its launches
  /// are able to finish.
  void destroy();
  /// Destroys the graph's handles only; launches that are pending go on holding what it held.
  void destroy_without_waiting();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace memlane::testing
