#include "pool/streams/reuse_check.hpp"

#include <algorithm>
#include <utility>

namespace memlane::detail {

bool ReuseCheck::allows(const Block& block, WaitPolicy policy) const noexcept {
  if (block.state != BlockState::held) return allows(block.stamp, policy);
  return std::all_of(block.uses->begin(), block.uses->end(),
                     [&](const Stamp& use) { return allows(use, policy); });
}

void ReuseCheck::follow(const Stamp& stamp) {
  if (is_known_over(stamp)) return;
  if (stamp.timeline == &timeline()) {
    own_tick_ = std::max(own_tick_, stamp.tick);
    return;
  }
  followed_others_ = true;
  if (has_waited_for(stamp)) return;
  const Timeline::Fence fence = stamp.timeline->lend_fence(stamp.tick);
  if (!fence.event) return;  // It has just been found to be over.
  std::vector<std::uint64_t>& waited = call_.context->waited;
  waited.resize(std::max(waited.size(), stamp.timeline->index() + 1));
  timeline().backend()->wait(call_.stream, *fence.event);
  waited[stamp.timeline->index()] = fence.tick;
  ++waits_;
}

void ReuseCheck::follow(const Block& block) {
  if (block.state != BlockState::held) return follow(block.stamp);
  for (const Stamp& use : *block.uses) follow(use);
}

Stamp ReuseCheck::take_history() noexcept {
  const std::uint64_t tick = std::exchange(own_tick_, 0);
  if (std::exchange(followed_others_, false)) return call_.stamp(true);
  return tick != 0 ? Stamp{&timeline(), tick} : Stamp{};
}

bool ReuseCheck::has_waited_for(const Stamp& stamp) const noexcept {
  const std::vector<std::uint64_t>& waited = call_.context->waited;
  return stamp.timeline->index() < waited.size() && stamp.tick <= waited[stamp.timeline->index()];
}

bool ReuseCheck::can_follow(const Stamp& stamp, WaitPolicy policy) const noexcept {
  // Programs use a framework's new block on any stream that has waited for the block's own.
  if (call_.kind == CallContext::Kind::exclusive) return false;
  if (has_waited_for(stamp)) return true;
  // The host has no stream to wait on, and no wait may cross the boundary of a capture.
  const Backend* ours = timeline().backend();
  const Backend* theirs = stamp.timeline->backend();
  if (ours == nullptr || theirs == nullptr || theirs->is_lost() || !ours->can_wait_for(*theirs))
    return false;
  if (policy == WaitPolicy::none || !stamp.timeline->is_covered(stamp.tick)) return false;
  return policy == WaitPolicy::late || Timeline::has_own_fence(stamp.tick);
}

}  // namespace memlane::detail
