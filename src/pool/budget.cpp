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
/// Large blocks of random sizes and lifetimes never repeat a layout, and keep above this rate.
constexpr double kThrashingMovesPerAllocation = 1.0 / 32;
/// About a quarter of a second of the driver's time, and far more than a program that does repeat
/// itself spends on learning its layouts.
constexpr double kMovesUntilThrashing = 4096;
constexpr double kMostThrashingSlack = 1;
constexpr double kThrashingStep = 0.08;
/// Lets a pool that holds next to nothing give its streams a page each without moving any.
constexpr std::size_t kLeastSpare = 4 * kMiB;

}  // namespace

Budget::Budget(std::optional<double> fixed_slack) noexcept
    : adapts_(!fixed_slack), slack_(fixed_slack.value_or(kLeastSlack)) {}

void Budget::note_live(std::size_t bytes) noexcept { peak_live_ = std::max(peak_live_, bytes); }

void Budget::note_peak(std::size_t bytes) noexcept {
  if (std::exchange(pool_peak_, bytes) != bytes) note_live(bytes);
}

void Budget::forget_above(std::size_t bytes) noexcept {
  peak_live_ = std::min(peak_live_, bytes);
  thrashing_moves_ = 0;
  if (std::exchange(has_thrashed_, false)) slack_ = std::min(slack_, kMostSlack);
}

void Budget::note_activity(std::uint64_t allocations, const Ledger& ledger) {
  if (!adapts_) return;
  const auto calls = static_cast<double>(allocations - std::exchange(allocations_, allocations));
  const auto moves =
      static_cast<double>(ledger.page_moves - std::exchange(page_moves_, ledger.page_moves));
  thrashing_moves_ = std::max(thrashing_moves_ + moves - calls * kThrashingMovesPerAllocation, 0.0);
  // Without aliases even a repeated layout keeps moving pages, so the rate would prove nothing.
  if (ledger.traits.aliasing && thrashing_moves_ >= kMovesUntilThrashing) has_thrashed_ = true;
  frequent_moves_ = std::max(frequent_moves_ + moves - calls * kMovesPerAllocation, 0.0);
  if (frequent_moves_ < kMovesPerStep) return;
  frequent_moves_ = 0;
  if (slack_ < kMostSlack) {
    slack_ = std::min(slack_ + kSlackStep, kMostSlack);
  } else if (has_thrashed_) {
    within_reach_ = ledger.reserved + ledger.available();
    slack_ = std::min(slack_ + kThrashingStep, kMostThrashingSlack);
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
