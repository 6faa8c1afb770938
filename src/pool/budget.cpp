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
/// Lets a pool that holds next to nothing give its streams a page each without moving any.
constexpr std::size_t kLeastSpare = 4 * kMiB;

}  // namespace

Budget::Budget(std::optional<double> fixed_slack) noexcept
    : adapts_(!fixed_slack), slack_(fixed_slack.value_or(kLeastSlack)) {}

void Budget::note_live(std::size_t bytes) noexcept { peak_live_ = std::max(peak_live_, bytes); }

void Budget::note_peak(std::size_t bytes) noexcept {
  if (std::exchange(pool_peak_, bytes) != bytes) note_live(bytes);
}

void Budget::forget_above(std::size_t bytes) noexcept { peak_live_ = std::min(peak_live_, bytes); }

void Budget::note_activity(std::uint64_t allocations, std::uint64_t page_moves) noexcept {
  if (!adapts_) return;
  excess_moves_ += static_cast<double>(page_moves - page_moves_);
  excess_moves_ -= static_cast<double>(allocations - allocations_) * kMovesPerAllocation;
  excess_moves_ = std::max(excess_moves_, 0.0);
  allocations_ = allocations;
  page_moves_ = page_moves;
  if (excess_moves_ < kMovesPerStep) return;
  excess_moves_ = 0;
  slack_ = std::min(slack_ + kSlackStep, kMostSlack);
}

std::size_t Budget::bytes() const noexcept {
  const std::size_t peak = std::max(peak_live_, expected_live_);
  const double spare =
      std::min(static_cast<double>(peak) * slack_, static_cast<double>(SizeIndex::kSizeBound));
  return peak + std::max(static_cast<std::size_t>(spare), kLeastSpare);
}

}  // namespace memlane::detail
