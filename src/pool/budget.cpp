#include "pool/budget.hpp"

#include <algorithm>
#include <utility>

#include "pool/blocks/size_index.hpp"

namespace memlane::detail {
namespace {

constexpr double kLeastSlack = 0.005;
constexpr double kMostSlack = 0.09;
/// An exclusive stream can replace no mapping before a barrier. Its moves come from that, and more
/// slack saves next to none of them.
constexpr double kMostExclusiveSlack = 0.02;
constexpr double kSlackStep = 0.005;
/// At this rate moves cost about as much time as the calls themselves.
constexpr double kMovesPerAllocation = 1.0 / 256;
/// A burst of this many moves over that rate earns one step.
constexpr double kMovesPerStep = 64;
/// The least slack is for programs that hardly move a page, so any other soon leaves it.
constexpr double kMovesForFirstStep = 16;
/// Large blocks of random sizes and lifetimes never repeat a layout, so a steady share of them move
/// pages. Recorded models get a dozen requests past the first share, and a few dozen past the
/// second. A count of pages would make any large program seem to thrash.
constexpr double kHeavyShare = 1.0 / 8;
constexpr double kRequestsPastHeavyShare = 48;
constexpr double kLightShare = 1.0 / 64;
constexpr double kRequestsPastLightShare = 512;
/// A program whose peak keeps rising needs new layouts for that reason, and slack would not help.
constexpr std::size_t kPeakPerRise = 16;
constexpr double kMostThrashingSlack = 1;
constexpr double kThrashingStep = 0.08;
/// A trim that leaves so little has ended a phase of the program, and its need of slack with it.
constexpr std::size_t kPeakPerRemnant = 8;

/// Lets a pool that holds next to nothing give its streams a page each without moving any.
constexpr std::size_t kLeastSpare = 4 * kMiB;

/// A count of what went beyond an allowance, which a quiet time wears down to zero and no further.
double add_excess(double& excess, double count, double allowed) noexcept {
  return excess = std::max(excess + count - allowed, 0.0);
}

std::size_t share_of(std::size_t bytes, double share) noexcept {
  return static_cast<std::size_t>(
      std::min(static_cast<double>(bytes) * share, static_cast<double>(SizeIndex::kSizeBound)));
}

}  // namespace

Budget::Budget(std::optional<double> fixed_slack) noexcept
    : adapts_(!fixed_slack), slack_(fixed_slack.value_or(kLeastSlack)) {}

void Budget::note_live(std::size_t bytes) noexcept { peak_live_ = std::max(peak_live_, bytes); }

void Budget::note_peak(std::size_t bytes) noexcept {
  if (std::exchange(pool_peak_, bytes) != bytes) note_live(bytes);
}

void Budget::forget_above(std::size_t bytes) noexcept {
  if (adapts_ && bytes < peak_live_ / kPeakPerRemnant) slack_ = kLeastSlack;
  peak_live_ = std::min(peak_live_, bytes);
  thrashing_ = {peak_live_};
  loosened_to_ = 0;
}

void Budget::note_activity(std::uint64_t allocations, const MemoryAccount& account,
                           bool is_exclusive) {
  if (!adapts_) return;
  const auto calls = static_cast<double>(allocations - std::exchange(allocations_, allocations));
  const auto moves =
      static_cast<double>(account.page_moves - std::exchange(page_moves_, account.page_moves));
  // Without aliases even a repeated layout keeps moving pages, so the share would prove nothing.
  // Only slow calls come here, so these moves were one request's; with no `calls`, a small one's.
  if (account.traits.aliasing) watch_for_thrashing(calls, moves != 0 && calls != 0);
  const double needed = slack_ > kLeastSlack ? kMovesPerStep : kMovesForFirstStep;
  if (add_excess(frequent_moves_, moves, calls * kMovesPerAllocation) < needed) return;
  frequent_moves_ = 0;
  const double most = is_exclusive ? kMostExclusiveSlack : kMostSlack;
  slack_ = std::max(slack_, std::min(slack_ + kSlackStep, most));
  if (thrashing_.is_proven) loosen(account.reserved + account.available());
}

void Budget::watch_for_thrashing(double requests, bool one_moved) noexcept {
  if (peak_live_ > thrashing_.peak + thrashing_.peak / kPeakPerRise) thrashing_ = {peak_live_};
  const double movers = one_moved ? 1 : 0;
  const double heavy = add_excess(thrashing_.past_heavy, movers, requests * kHeavyShare);
  const double light = add_excess(thrashing_.past_light, movers, requests * kLightShare);
  if (heavy >= kRequestsPastHeavyShare || light >= kRequestsPastLightShare) {
    thrashing_.is_proven = true;
  }
}

void Budget::loosen(std::size_t within_reach) noexcept {
  // Past the usual slack, speed may take no more memory than it leaves to others.
  const std::size_t unused = within_reach - std::min(within_reach, peak_live_);
  const std::size_t most =
      peak_live_ + std::min(share_of(peak_live_, kMostThrashingSlack), unused / 2);
  loosened_to_ = std::min(bytes() + share_of(peak_live_, kThrashingStep), most);
}

std::size_t Budget::bytes() const noexcept {
  const std::size_t peak = std::max(peak_live_, expected_live_);
  return std::max(peak + std::max(share_of(peak, slack_), kLeastSpare), loosened_to_);
}

}  // namespace memlane::detail
