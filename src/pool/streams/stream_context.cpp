#include "pool/streams/stream_context.hpp"

namespace memlane::detail {

bool StreamContext::hold_for(const std::weak_ptr<const void>& graph) {
  if (has_graphs() && graphs.back().lock() == graph.lock()) return false;
  graphs.push_back(graph);
  was_captured.store(true, std::memory_order_relaxed);
  return true;
}

bool StreamContext::has_graphs() noexcept {
  std::erase_if(graphs, [](const auto& graph) { return graph.expired(); });
  return !graphs.empty();
}

Stamp CallContext::make_stamp(bool prompt) const noexcept {
  if (kind == Kind::host) return {};
  Timeline& timeline = context->timeline;
  if (kind == Kind::captured || kind == Kind::exclusive) return timeline.open_stamp();
  if (kind == Kind::parked) return timeline.unfenced_stamp();
  if (knows_when_idle && timeline.backend()->known_idle(stream)) return {};
  if (kind == Kind::owned) return {&timeline, timeline.latest_tick(prompt)};
  const auto tick = timeline.record(stream);
  return tick ? Stamp{&timeline, *tick} : timeline.unfenced_stamp();
}

}  // namespace memlane::detail
