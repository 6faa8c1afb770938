#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include <memlane/detail/framework.hpp>

#include "base/spin_lock.hpp"
#include "integrations/gauges.hpp"

namespace memlane::detail::framework {

/// The figures that a framework reports for one device. It is thread-safe.
class Tally {
 public:
  void add(const BlockInfo& block) noexcept {
    const std::lock_guard guard(lock_);
    add_block(stats_.all, block.size, block.requested);
    add_block(class_of(block), block.size, block.requested);
  }
  void remove(const BlockInfo& block) noexcept {
    const std::lock_guard guard(lock_);
    remove_block(stats_.all, block.size, block.requested);
    remove_block(class_of(block), block.size, block.requested);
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
  [[nodiscard]] Usage& class_of(const BlockInfo& block) noexcept {
    return block.requested <= kLargestSmall ? stats_.small : stats_.large;
  }

  mutable SpinLock lock_;
  Stats stats_;
  Amount small_outside_;
  Amount large_outside_;
};

}  // namespace memlane::detail::framework
