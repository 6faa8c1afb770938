#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <memlane/detail/framework.hpp>

#include "base/spin_lock.hpp"
#include "base/thread_number.hpp"
#include "pool/streams/stream_context.hpp"

namespace memlane::detail::framework {

/// The figures that a framework reports for one device. It is thread-safe.
///
/// Each thread counts in a share of its own, with no lock. The ceilings of all shares add up to no
/// more than the peak, so only a thread that passes its ceiling has to look at the others. The
/// figures are exact, except that a peak can miss allocations that race with each other.
class Tally {
 public:
  void add(const BlockInfo& block) noexcept {
    const std::size_t thread = thread_number();
    if (thread >= kShares) [[unlikely]] {
      return add_shared(block);
    }
    Share& share = shares_[thread];
    const std::size_t kind = kind_of(block);
    raise(share.added[kind], amounts_of(block));
    if (share.is_past_ceiling(kind)) [[unlikely]] {
      look_for_peaks(thread, kind);
    }
  }
  void remove(const BlockInfo& block) noexcept {
    const std::size_t thread = thread_number();
    if (thread >= kShares || !shares_[thread].is_known.load(std::memory_order_relaxed))
        [[unlikely]] {
      return remove_slowly(block, thread);
    }
    raise(shares_[thread].removed[kind_of(block)], amounts_of(block));
  }
  void set_outside(Amount small, Amount large) noexcept;
  void note_reserved(std::size_t bytes) noexcept;
  void note_retry() noexcept;
  void note_failure() noexcept;

  /// Paused blocks are still counted here.
  [[nodiscard]] Stats stats() const noexcept;
  /// Of the blocks that were given to `add`.
  [[nodiscard]] std::size_t own_requested_bytes() const noexcept;
  void reset_peaks() noexcept;
  void reset_totals() noexcept;

 private:
  static constexpr std::size_t kSmall = 0;
  static constexpr std::size_t kLarge = 1;
  static constexpr std::size_t kAll = 2;
  /// Blocks, bytes and requested bytes.
  static constexpr std::size_t kMeasures = 3;
  /// The first is written under the lock, for later threads and for `set_outside`.
  static constexpr std::size_t kShares = 96;

  using Amounts = std::array<std::int64_t, kMeasures>;
  using Counters = std::array<std::atomic<std::int64_t>, kMeasures>;
  /// Small, large and all.
  using Table = std::array<Amounts, 3>;

  /// A thread may free what another allocated, so what is live in one share can be negative.
  struct alignas(kCacheLine) Share {
    std::array<Counters, 2> added{};
    std::array<Counters, 2> removed{};
    std::array<Counters, 3> ceilings{};  ///< Written under the lock.
    std::atomic<bool> is_known{false};   ///< Whether it lies below `shares_end_`.
    std::int64_t blocks_seen = 0;  ///< How many it had added at the last look. Under the lock.

    [[nodiscard]] std::int64_t live(std::size_t kind, std::size_t measure) const noexcept {
      return added[kind][measure].load(std::memory_order_relaxed) -
             removed[kind][measure].load(std::memory_order_relaxed);
    }
    [[nodiscard]] bool is_past_ceiling(std::size_t kind) const noexcept {
      std::int64_t rooms = 0;  // Negative if any of them is.
#pragma GCC unroll 3
      for (std::size_t measure = 0; measure != kMeasures; ++measure) {
        const std::int64_t own = live(kind, measure);
        rooms |= ceilings[kind][measure].load(std::memory_order_relaxed) - own;
        rooms |= ceilings[kAll][measure].load(std::memory_order_relaxed) - own -
                 live(kLarge - kind, measure);
      }
      return rooms < 0;
    }
  };

  struct Totals {
    Table added{};
    Table removed{};

    [[nodiscard]] std::int64_t live(std::size_t kind, std::size_t measure) const noexcept {
      return std::max<std::int64_t>(added[kind][measure] - removed[kind][measure], 0);
    }
  };

  [[nodiscard]] static std::size_t kind_of(const BlockInfo& block) noexcept {
    return block.requested <= kLargestSmall ? kSmall : kLarge;
  }
  [[nodiscard]] static Amounts amounts_of(const BlockInfo& block) noexcept {
    return {1, static_cast<std::int64_t>(block.size), static_cast<std::int64_t>(block.requested)};
  }
  /// One thread at a time writes `counters`.
  static void raise(Counters& counters, const Amounts& amounts) noexcept {
#pragma GCC unroll 3
    for (std::size_t measure = 0; measure != kMeasures; ++measure) {
      counters[measure].store(counters[measure].load(std::memory_order_relaxed) + amounts[measure],
                              std::memory_order_release);
    }
  }

  void add_shared(const BlockInfo& block) noexcept;
  void remove_slowly(const BlockInfo& block, std::size_t thread) noexcept;
  void look_for_peaks(std::size_t thread, std::size_t kind) noexcept;

  // These need the lock.
  void introduce(std::size_t thread) noexcept;
  /// Under racing calls it may find less live than there ever was, but never more.
  [[nodiscard]] Totals sum() const noexcept;
  /// Raises the peaks, and deals out the room below them to the threads that have allocated lately.
  void settle() noexcept;

  std::array<Share, kShares> shares_;

  alignas(kCacheLine) std::atomic<bool> is_looking_{false};  // In `look_for_peaks`.
  alignas(kCacheLine) mutable SpinLock lock_;                // For the rest.
  std::size_t shares_end_ = 1;
  Table peaks_{};
  Totals at_reset_;
  std::array<Amounts, 2> outside_{};
  Gauge reserved_bytes_;
  std::size_t retries_ = 0;
  std::size_t failures_ = 0;
};

}  // namespace memlane::detail::framework
