#include "pool/barrier.hpp"

namespace memlane::detail {

void Barrier::begin(Lanes& lanes, const Backend& device, Graphs graphs) {
  ticks_.reserve(lanes.all().size());
  for (Lane& lane : lanes.all()) {
    if (lane.timeline.backend() != &device || (graphs == Graphs::spare && lane.has_graphs())) {
      continue;
    }
    ticks_.emplace_back(&lane, lane.timeline.begin_barrier());
  }
}

void Barrier::end(Stock& stock) const noexcept {
  for (const auto& [lane, tick] : ticks_) {
    lane->timeline.end_barrier(tick);
    stock.note_taken(*lane, lane->withheld);
  }
}

}  // namespace memlane::detail
