#include "integrations/tally.hpp"

#include <utility>

namespace memlane::detail::framework {
namespace {

void change(Gauge& gauge, std::size_t before, std::size_t after) noexcept {
  after >= before ? gauge.add(after - before) : gauge.remove(before - after);
}

void change(Usage& usage, const Amount& before, const Amount& after) noexcept {
  change(usage.blocks, before.blocks, after.blocks);
  change(usage.bytes, before.bytes, after.bytes);
  change(usage.requested_bytes, before.requested_bytes, after.requested_bytes);
}

Amount operator+(const Amount& left, const Amount& right) noexcept {
  return {left.blocks + right.blocks, left.bytes + right.bytes,
          left.requested_bytes + right.requested_bytes};
}

}  // namespace

void Tally::set_outside(Amount small, Amount large) noexcept {
  const std::lock_guard guard(lock_);
  change(stats_.all, small_outside_ + large_outside_, small + large);
  change(stats_.small, std::exchange(small_outside_, small), small);
  change(stats_.large, std::exchange(large_outside_, large), large);
}

void Tally::note_reserved(std::size_t bytes) noexcept {
  const std::lock_guard guard(lock_);
  change(stats_.reserved_bytes, stats_.reserved_bytes.current, bytes);
}

void Tally::note_retry() noexcept {
  const std::lock_guard guard(lock_);
  ++stats_.retries;
}

void Tally::note_failure() noexcept {
  const std::lock_guard guard(lock_);
  ++stats_.failures;
}

Stats Tally::stats() const noexcept {
  const std::lock_guard guard(lock_);
  return stats_;
}

std::size_t Tally::own_requested_bytes() const noexcept {
  const std::lock_guard guard(lock_);
  return stats_.all.requested_bytes.current - (small_outside_ + large_outside_).requested_bytes;
}

void Tally::reset_peaks() noexcept {
  const std::lock_guard guard(lock_);
  for (Usage* usage : {&stats_.all, &stats_.small, &stats_.large}) reset_peaks_of(*usage);
  stats_.reserved_bytes.peak = stats_.reserved_bytes.current;
}

void Tally::reset_totals() noexcept {
  const std::lock_guard guard(lock_);
  for (Usage* usage : {&stats_.all, &stats_.small, &stats_.large}) reset_totals_of(*usage);
  stats_.reserved_bytes.added = stats_.reserved_bytes.removed = 0;
  stats_.retries = stats_.failures = 0;
}

}  // namespace memlane::detail::framework
