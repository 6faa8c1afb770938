// The streams that use a block besides the one that frees it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "pool/block.hpp"

namespace memlane::detail {

/// In a live block's uses: whatever that stream has queued by the time the block is freed.
inline constexpr std::uint64_t kTickAtFree = std::numeric_limits<std::uint64_t>::max();

/// Keeps one stamp for each timeline, the latest.
inline void add_use(std::vector<Stamp>& uses, Stamp stamp) {
  if (stamp.timeline == nullptr) return;
  for (Stamp& use : uses) {
    if (use.timeline != stamp.timeline) continue;
    use.tick = std::max(use.tick, stamp.tick);
    return;
  }
  uses.push_back(stamp);
}

/// For a timeline that no longer follows a kept stream: that stream's work is over.
inline void forget_open_use(Block& block, const Timeline* timeline) noexcept {
  if (!block.uses) return;
  std::erase_if(*block.uses, [&](const Stamp& use) {
    return use.timeline == timeline && use.tick == kTickAtFree;
  });
}

inline void add_use(Block& block, Stamp stamp) {
  if (stamp.timeline == nullptr) return;
  if (!block.uses) block.uses = std::make_unique<std::vector<Stamp>>();
  add_use(*block.uses, stamp);
}

}  // namespace memlane::detail
