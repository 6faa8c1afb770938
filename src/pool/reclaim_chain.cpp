#include "pool/reclaim_chain.hpp"

#include <mutex>
#include <utility>

namespace memlane::detail {
namespace {

constinit thread_local int bypasses = 0;

}  // namespace

ReclaimChain::Bypass::Bypass() noexcept { ++bypasses; }

ReclaimChain::Bypass::~Bypass() { --bypasses; }

std::shared_ptr<const ReclaimChain::Step> ReclaimChain::add(Rank rank, Step step) {
  auto held = std::make_shared<const Step>(std::move(step));
  const std::lock_guard guard(lock_);
  std::erase_if(steps_, [](const auto& entry) { return entry.second.expired(); });
  steps_.emplace(Position(rank, ++added_), held);
  return held;
}

bool ReclaimChain::run(Shortage shortage) {
  for (bool goes_round = bypasses == 0; std::exchange(goes_round, false); ++shortage.round) {
    for (Position place{}; const auto step = next(place);) {
      const Outcome outcome = (*step)(shortage);
      if (outcome == Outcome::served) return true;
      goes_round = goes_round || outcome == Outcome::go_round;
    }
  }
  return false;
}

std::shared_ptr<const ReclaimChain::Step> ReclaimChain::next(Position& place) {
  const std::lock_guard guard(lock_);
  for (auto entry = steps_.upper_bound(place); entry != steps_.end(); ++entry) {
    place = entry->first;
    if (auto step = entry->second.lock()) return step;
  }
  return nullptr;
}

}  // namespace memlane::detail
