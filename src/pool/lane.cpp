#include "pool/lane.hpp"

namespace memlane::detail {

Stamp Caller::make_stamp(bool prompt) const noexcept {
  if (kind == Kind::host) return {};
  Timeline& timeline = lane->timeline;
  if (kind == Kind::captured) return {&timeline, timeline.open_tick()};
  try {
    if (knows_when_idle && timeline.backend()->known_idle(stream)) return {};
    if (prompt || kind == Kind::bare) {
      if (const auto tick = timeline.record(stream)) return {&timeline, *tick};
    }
    if (kind == Kind::bare) {
      // With no event and no later chance to record one, only waiting proves the work over.
      timeline.backend()->synchronize(stream);
      return {};
    }
  } catch (...) {
    // The device has failed. The stamp below keeps the memory out of use.
  }
  return {&timeline, timeline.open_tick()};
}

}  // namespace memlane::detail
