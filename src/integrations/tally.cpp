#include "integrations/tally.hpp"

#include <bitset>
#include <cstdlib>
#include <mutex>
#include <span>
#include <utility>

namespace memlane::detail::framework {
namespace {

std::int64_t signed_of(std::size_t value) noexcept { return static_cast<std::int64_t>(value); }

std::size_t size_of(std::int64_t value) noexcept { return static_cast<std::size_t>(value); }

}  // namespace

void Tally::add_shared(const BlockInfo& block) noexcept {
  const std::lock_guard guard(lock_);
  raise(shares_[0].added[kind_of(block)], amounts_of(block));
  if (shares_[0].is_past_ceiling(kind_of(block))) settle();
}

void Tally::remove_slowly(const BlockInfo& block, std::size_t thread) noexcept {
  const std::lock_guard guard(lock_);
  if (thread < kShares) introduce(thread);
  raise(shares_[thread < kShares ? thread : 0].removed[kind_of(block)], amounts_of(block));
}

void Tally::look_for_peaks(std::size_t thread, std::size_t kind) noexcept {
  // Threads that allocate at the same time would queue here. A small block is not worth that: it
  // stays past its ceiling, and counts at the next look.
  if (kind == kSmall && is_looking_.load(std::memory_order_relaxed) &&
      shares_[thread].is_known.load(std::memory_order_relaxed)) {
    return;
  }
  const std::lock_guard guard(lock_);
  is_looking_.store(true, std::memory_order_relaxed);
  introduce(thread);
  settle();
  is_looking_.store(false, std::memory_order_relaxed);
}

void Tally::introduce(std::size_t thread) noexcept {
  shares_end_ = std::max(shares_end_, thread + 1);
  shares_[thread].is_known.store(true, std::memory_order_relaxed);
}

Tally::Totals Tally::sum() const noexcept {
  const auto total_of = [&](std::array<Counters, 2> Share::*counters) {
    Table total{};
    for (const Share& share : std::span(shares_).first(shares_end_)) {
      for (const std::size_t kind : {kSmall, kLarge}) {
        for (std::size_t measure = 0; measure != kMeasures; ++measure) {
          const std::int64_t count = (share.*counters)[kind][measure].load();
          total[kind][measure] += count;
          total[kAll][measure] += count;
        }
      }
    }
    return total;
  };
  // In this order, so that a free is never missed once an allocation after it has been counted.
  return {.added = total_of(&Share::added), .removed = total_of(&Share::removed)};
}

void Tally::settle() noexcept {
  const Totals totals = sum();
  std::bitset<kShares> busy;
  for (std::size_t thread = 0; thread != shares_end_; ++thread) {
    Share& share = shares_[thread];
    const std::int64_t blocks = share.added[kSmall][0].load() + share.added[kLarge][0].load();
    busy[thread] = std::exchange(share.blocks_seen, blocks) != blocks;
  }
  const std::int64_t takers = signed_of(busy.count());
  std::array<std::int64_t, kShares> live;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (const std::size_t kind : {kSmall, kLarge, kAll}) {
    for (std::size_t measure = 0; measure != kMeasures; ++measure) {
      std::int64_t& peak = peaks_[kind][measure];
      peak = std::max(peak, totals.live(kind, measure));
      // Each share is read once, so that the ceilings add up whatever its thread does meanwhile.
      std::int64_t room = peak;
      for (std::size_t thread = 0; thread != shares_end_; ++thread) {
        const Share& share = shares_[thread];
        room -= live[thread] = kind != kAll
                                   ? share.live(kind, measure)
                                   : share.live(kSmall, measure) + share.live(kLarge, measure);
      }
      if (takers > 1 && room > 0) room /= takers;
      for (std::size_t thread = 0; thread != shares_end_; ++thread) {
        shares_[thread].ceilings[kind][measure].store(live[thread] + (busy[thread] ? room : 0),
                                                      std::memory_order_relaxed);
      }
    }
  }
}

void Tally::set_outside(Amount small, Amount large) noexcept {
  const std::lock_guard guard(lock_);
  for (const auto& [kind, amount] : {std::pair(kSmall, small), std::pair(kLarge, large)}) {
    const Amounts now{signed_of(amount.blocks), signed_of(amount.bytes),
                      signed_of(amount.requested_bytes)};
    const Amounts before = std::exchange(outside_[kind], now);
    for (std::size_t measure = 0; measure != kMeasures; ++measure) {
      const std::int64_t change = now[measure] - before[measure];
      (change >= 0 ? shares_[0].added : shares_[0].removed)[kind][measure] += std::abs(change);
    }
  }
  settle();
}

void Tally::note_reserved(std::size_t bytes) noexcept {
  const std::lock_guard guard(lock_);
  const std::size_t before = reserved_bytes_.current;
  bytes >= before ? reserved_bytes_.add(bytes - before) : reserved_bytes_.remove(before - bytes);
}

void Tally::note_retry() noexcept {
  const std::lock_guard guard(lock_);
  ++retries_;
}

void Tally::note_failure() noexcept {
  const std::lock_guard guard(lock_);
  ++failures_;
}

Stats Tally::stats() const noexcept {
  const std::lock_guard guard(lock_);
  // A thread that is held up inside `sum` finds far too little, so it looks twice.
  const Totals totals =
      std::ranges::max({sum(), sum()}, {}, [](const Totals& each) { return each.live(kAll, 1); });
  const auto usage_of = [&](std::size_t kind) {
    const auto gauge_of = [&](std::size_t measure) {
      const std::int64_t live = totals.live(kind, measure);
      return Gauge{size_of(live), size_of(std::max(live, peaks_[kind][measure])),
                   size_of(totals.added[kind][measure] - at_reset_.added[kind][measure]),
                   size_of(totals.removed[kind][measure] - at_reset_.removed[kind][measure])};
    };
    return Usage{gauge_of(0), gauge_of(1), gauge_of(2)};
  };
  return {.all = usage_of(kAll),
          .small = usage_of(kSmall),
          .large = usage_of(kLarge),
          .reserved_bytes = reserved_bytes_,
          .retries = retries_,
          .failures = failures_};
}

std::size_t Tally::own_requested_bytes() const noexcept {
  const std::lock_guard guard(lock_);
  const std::int64_t own = sum().live(kAll, 2) - outside_[kSmall][2] - outside_[kLarge][2];
  return size_of(std::max<std::int64_t>(own, 0));
}

void Tally::reset_peaks() noexcept {
  const std::lock_guard guard(lock_);
  peaks_ = {};
  settle();
  reserved_bytes_.peak = reserved_bytes_.current;
}

void Tally::reset_totals() noexcept {
  const std::lock_guard guard(lock_);
  at_reset_ = sum();
  reserved_bytes_.added = reserved_bytes_.removed = 0;
  retries_ = failures_ = 0;
}

}  // namespace memlane::detail::framework
