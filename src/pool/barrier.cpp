#include "pool/barrier.hpp"

namespace memlane::detail {

void Barrier::begin(StreamContexts& contexts, const Backend& device, Emptier emptier) {
  ticks_.reserve(contexts.all().size());
  for (StreamContext& context : contexts.all()) {
    if (context.timeline.backend() != &device) continue;
    if (context.is_spared(emptier)) continue;
    ticks_.emplace_back(&context, context.timeline.begin_barrier());
  }
}

void Barrier::end(HeapSet& heaps) const noexcept {
  for (const auto& [context, tick] : ticks_) {
    context->timeline.end_barrier(tick);
    heaps.note_taken(*context, context->withheld);
  }
}

}  // namespace memlane::detail
