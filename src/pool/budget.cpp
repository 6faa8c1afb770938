#include "pool/budget.hpp"

#include <algorithm>
#include <utility>

#include "pool/size_index.hpp"

namespace memlane::detail {
namespace {

constexpr double kLeastSlack = 0.01;
constexpr double kMostSlack = 0.09;
constexpr double kSlackStep = 0.005;
/// At this rate moves cost about as much time as the calls themselves.
constexpr double kMovesPerAllocation = 1.0 / 256;
/// A burst of this many moves over that rate earns one step.
constexpr double kMovesPerStep = 64;
/// Large blocks of random sizes and lifetimes never repeat a layout, so a steady share of them move
/// pages. A program that does repeat itself gets a dozen requests past the first share, and a few
/// dozen past the second. Requests are counted, as pages would make any large program seem to
/// thrash.
constexpr double kHeavyShare = 1.0 / 8;
constexpr double kRequestsPastHeavyShare = 48;
constexpr double kLightShare = 1.0 / 64;
constexpr double kRequestsPastLightShare = 512;
constexpr double kMostThrashingSlack = 1;
constexpr double kThrashingStep = 0.08;
/// Lets a pool that holds next to nothing give its streams a page each without moving any.
constexpr std::size_t kLeastSpare = 4 * kMiB;

/// A count of what went beyond an allowance, which a quiet time wears down to zero and no further.
double add_excess(double& excess, double count, double allowed) noexcept {
  return excess = std::max(excess + count - allowed, 0.0);
}

}  // namespace

Budget::Budget(std::optional<double> fixed_slack) noexcept
    : adapts_(!fixed_slack), slack_(fixed_slack.value_or(kLeastSlack)) {}

void Budget::note_live(std::size_t bytes) noexcept { peak_live_ = std::max(peak_live_, bytes); }

void Budget::note_peak(std::size_t bytes) noexcept {
  if (std::exchange(pool_peak_, bytes) != bytes) note_live(bytes);
}

void Budget::forget_above(std::size_t bytes) noexcept {
  peak_live_ = std::min(peak_live_, bytes);
  past_heavy_ = past_light_ = 0;
  if (std::exchange(has_thrashed_, false)) slack_ = std::min(slack_, kMostSlack);
}

void Budget::note_activity(std::uint64_t allocations, const Ledger& ledger) {
  if (!adapts_) return;
  const auto calls = static_cast<double>(allocations - std::exchange(allocations_, allocations));
  const auto moves =
      static_cast<double>(ledger.page_moves - std::exchange(page_moves_, ledger.page_moves));
  // Only slow calls come here, so these moves were one request's; with no `calls`, a small one's.
  const double movers = moves != 0 && calls != 0 ? 1 : 0;
  const bool is_heavy =
      add_excess(past_heavy_, movers, calls * kHeavyShare) >= kRequestsPastHeavyShare;
  const bool is_lasting =
      add_excess(past_light_, movers, calls * kLightShare) >= kRequestsPastLightShare;
  // Without aliases even a repeated layout keeps moving pages, so the share would prove nothing.
  if (ledger.traits.aliasing && (is_heavy || is_lasting)) has_thrashed_ = true;
  if (add_excess(frequent_moves_, moves, calls * kMovesPerAllocation) < kMovesPerStep) return;
  frequent_moves_ = 0;
  if (has_thrashed_) {
    within_reach_ = ledger.reserved + ledger.available();
    slack_ = std::min(slack_ + kThrashingStep, kMostThrashingSlack);
  } else {
    slack_ = std::min(slack_ + kSlackStep, kMostSlack);
  }
}

std::size_t Budget::bytes() const noexcept {
  const std::size_t peak = std::max(peak_live_, expected_live_);
  double spare =
      std::min(static_cast<double>(peak) * slack_, static_cast<double>(SizeIndex::kSizeBound));
  if (has_thrashed_) {
    // Past the usual slack, speed may take no more memory than it leaves to others.
    const auto unused = static_cast<double>(within_reach_ - std::min(within_reach_, peak));
    spare = std::min(spare, std::max(static_cast<double>(peak) * kMostSlack, unused / 2));
  }
  return peak + std::max(static_cast<std::size_t>(spare), kLeastSpare);
}

}  // namespace memlane::detail
