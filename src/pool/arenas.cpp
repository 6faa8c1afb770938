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
    arena.captures_.push_back({id, token, {}});
  } else if (wanted != nullptr && wanted != known->second) {
    throw CaptureError(
        "Arena: this capture already takes its memory from another arena; call "
        "share_with_capture before the capture first uses the pool");
  }

  ArenaState& arena = *known->second;
  auto& lanes =
      std::find_if(arena.captures_.rbegin(), arena.captures_.rend(), [&](const auto& capture) {
        return capture.id == id;
      })->lanes;
  auto lane = std::find_if(lanes.begin(), lanes.end(),
                           [&](const auto& entry) { return entry.first == stream_key; });
  if (lane == lanes.end()) {
    lanes.reserve(lanes.size() + 1);
    lane = lanes.emplace(lanes.end(), stream_key, &lanes_.open_captured());
  }
  caller.kind = Caller::Kind::captured;
  caller.lane = lane->second;
  caller.capture_arena = &arena;
}

void Arenas::hand_on_freed_blocks(ArenaState& arena) {
  // Graphs that share an arena never run together, so what an earlier one freed is free for the
  // next.
  std::vector<const Timeline*> earlier;
  for (const auto& capture : arena.captures_) {
    for (const auto& entry : capture.lanes) earlier.push_back(&entry.second->timeline);
  }
  arena.graphs.for_each_heap([&](Heap& heap) {
    heap.collect_if([&](const Stamp& stamp) {
      return std::find(earlier.begin(), earlier.end(), stamp.timeline) != earlier.end();
    });
  });
}

void Arenas::sweep() noexcept {
  arenas_.remove_if([&](ArenaState& arena) {
    const auto is_gone = [](const ArenaState::Capture& capture) { return capture.graph.expired(); };
    if (!std::all_of(arena.captures_.begin(), arena.captures_.end(), is_gone)) return false;
    for (const auto& capture : arena.captures_) {
      for (const auto& entry : capture.lanes) lanes_.close_captured(*entry.second);
      by_capture_.erase(capture.id);
    }
    arena.captures_.clear();
    return !arena.has_handle() && arena.eager.reserved() == 0 && arena.graphs.reserved() == 0;
  });
}

}  // namespace memlane::detail
