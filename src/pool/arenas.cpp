#include "pool/arenas.hpp"

#include <algorithm>

#include <memlane/error.hpp>

namespace memlane::detail {

void Arenas::join(Caller& caller, Backend& backend, std::uint64_t stream_key, ArenaState* wanted) {
  const std::uint64_t id = backend.capture_id(caller.stream);
  auto known = by_capture_.find(id);
  if (known == by_capture_.end()) {
    sweep();
    ArenaState& arena = wanted != nullptr ? *wanted : create();
    hand_on_freed_blocks(arena);
    const auto token = std::make_shared<char>();
    backend.retain_in_graph(caller.stream, token);
    arena.captures_.reserve(arena.captures_.size() + 1);
    known = by_capture_.emplace(id, &arena).first;
    arena.captures_.push_back({id, token});
  } else if (wanted != nullptr && wanted != known->second) {
    throw CaptureError(
        "Arena: this capture already takes its memory from another arena; call "
        "share_with_capture before the capture first uses the pool");
  }

  caller.lane = &lane_for(*known->second, id, stream_key);
  caller.kind = Caller::Kind::captured;
  caller.capture_arena = known->second;
}

Lane& Arenas::lane_for(ArenaState& arena, std::uint64_t capture, std::uint64_t stream_key) {
  auto& streams = arena.streams_;
  const auto known = std::find_if(streams.rbegin(), streams.rend(), [&](const auto& stream) {
    return stream.capture == capture && stream.key == stream_key;
  });
  if (known != streams.rend()) return *known->lane;
  // An arena that always has some graph must not gain a lane with every capture.
  for (auto& stream : streams) {
    if (by_capture_.contains(stream.capture)) continue;
    stream = {capture, stream_key, stream.lane};
    stream.lane->timeline.skip_tick();
    return *stream.lane;
  }
  streams.reserve(streams.size() + 1);
  streams.push_back({capture, stream_key, &lanes_.open_captured()});
  return *streams.back().lane;
}

void Arenas::hand_on_freed_blocks(ArenaState& arena) {
  // Graphs that share an arena never run together, so what an earlier one freed serves the next.
  arena.graphs.for_each_heap([&](Heap& heap) {
    heap.collect_if([&](const Stamp& stamp) {
      return std::any_of(arena.streams_.begin(), arena.streams_.end(), [&](const auto& stream) {
        return &stream.lane->timeline == stamp.timeline;
      });
    });
  });
}

void Arenas::sweep() noexcept {
  arenas_.remove_if([&](ArenaState& arena) {
    std::erase_if(arena.captures_, [&](const ArenaState::Capture& capture) {
      return capture.graph.expired() && by_capture_.erase(capture.id) == 1;
    });
    if (arena.has_graphs()) return false;
    for (const auto& stream : arena.streams_) lanes_.close_captured(*stream.lane);
    arena.streams_.clear();
    return !arena.has_handle() && arena.eager.reserved() == 0 && arena.graphs.reserved() == 0;
  });
}

}  // namespace memlane::detail
