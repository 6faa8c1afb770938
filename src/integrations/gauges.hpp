// Keeping and resetting the figures that a framework reports.
#pragma once

#include <cstddef>

#include <memlane/detail/framework.hpp>

#include "pool/pool_core.hpp"

namespace memlane::detail::framework {

inline void add_block(Usage& usage, std::size_t size, std::size_t requested) noexcept {
  usage.blocks.add(1);
  usage.bytes.add(size);
  usage.requested_bytes.add(requested);
}

inline void remove_block(Usage& usage, std::size_t size, std::size_t requested) noexcept {
  usage.blocks.remove(1);
  usage.bytes.remove(size);
  usage.requested_bytes.remove(requested);
}

inline void reset_peaks_of(Usage& usage) noexcept {
  for (Gauge* gauge : {&usage.blocks, &usage.bytes, &usage.requested_bytes}) {
    gauge->peak = gauge->current;
  }
}

inline void reset_totals_of(Usage& usage) noexcept {
  for (Gauge* gauge : {&usage.blocks, &usage.bytes, &usage.requested_bytes}) {
    gauge->added = gauge->removed = 0;
  }
}

inline Gauge& operator+=(Gauge& sum, const Gauge& more) noexcept {
  sum = {sum.current + more.current, sum.peak + more.peak, sum.added + more.added,
         sum.removed + more.removed};
  return sum;
}

/// `now`, with its totals counted from `start`.
[[nodiscard]] inline Gauge since(const Gauge& start, const Gauge& now) noexcept {
  return {now.current, now.peak, now.added - start.added, now.removed - start.removed};
}

/// It takes the pool's lock.
[[nodiscard]] inline Gauge reserved_by(const Pool& pool) {
  const Reservations figures = pool.core().reports.reservations();
  return {figures.current, figures.peak, figures.ever, figures.ever - figures.current};
}

}  // namespace memlane::detail::framework
