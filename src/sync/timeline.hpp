// How far one stream has got, known through as few events as possible.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/spin_lock.hpp"
#include "device/backend.hpp"
#include "sync/stamp.hpp"

namespace memlane::detail {

/// False if the driver cannot tell: after a device error nothing is proven over.
[[nodiscard]] bool has_passed(const NativeEvent& event) noexcept;
/// For a free or a poll. False if a capture is in the way.
[[nodiscard]] bool try_record(NativeEvent& event, NativeStream stream);

/// A fence is a recorded event, and has an even tick. An odd tick stands for work that no fence
/// was recorded for: the next fence covers it, along with whatever was queued meanwhile.
///
/// Some work can be given no fence: that on a stream which must not be touched, and whatever a
/// framework's block may be used by. Only a barrier, a wait for the whole device, proves it over.
///
/// Ticks never restart, so a timeline can pass to another stream once it has settled, and the old
/// stamps stay true. Calls need the pool's lock unless they say otherwise.
class Timeline {
 public:
  struct Fence {
    std::uint64_t tick = 0;
    std::shared_ptr<NativeEvent> event;
    bool lent = false;  ///< Someone else holds the event, so it is not recorded again.
  };

  explicit Timeline(std::size_t index) noexcept : index_(index) {}

  /// Small and dense, to look things up by.
  [[nodiscard]] std::size_t index() const noexcept { return index_; }
  /// Null for the host, a capture or a pause, whose work is over only when `settle` says so.
  [[nodiscard]] Backend* backend() const noexcept { return backend_; }

  /// Whether it follows an owned stream, and that is being captured.
  [[nodiscard]] bool is_capturing() const {
    return owned_ != nullptr && !backend_->is_lost() &&
           backend_->capture_status(owned_) != CaptureStatus::none;
  }

  /// Starts to follow a stream. `owned` is its handle if the pool may use that at any time.
  void follow(Backend* backend, NativeStream owned) noexcept;
  /// Records a last fence and forgets the owned handle. False if that cannot be done yet.
  /// `is_last_holder` means that no other thread can be capturing the stream.
  [[nodiscard]] bool let_go(bool is_last_holder) noexcept;
  /// Makes later stamps differ from earlier ones, which stay pending.
  void skip_tick() noexcept { clock_.fetch_add(2); }
  /// Declares all work so far to be over.
  void settle() noexcept;
  /// A tick that covers all work so far, to be given to `end_barrier` once the device has drained.
  [[nodiscard]] std::uint64_t begin_barrier() noexcept;
  void end_barrier(std::uint64_t tick) noexcept;

  /// Stands for the work queued so far, and costs nothing. Needs no lock.
  [[nodiscard]] std::uint64_t open_tick() const noexcept { return clock_.load() + 1; }
  [[nodiscard]] Stamp open_stamp() noexcept { return {this, open_tick()}; }
  /// The same for a stream that can take no fence just now. `owes_fence` is then true until a fence
  /// or a barrier covers that work. Neither needs the pool's lock.
  [[nodiscard]] Stamp unfenced_stamp() noexcept;
  [[nodiscard]] bool owes_fence() const noexcept {
    return !is_covered(unfenced_.load(std::memory_order_relaxed));
  }
  [[nodiscard]] static bool has_own_fence(std::uint64_t tick) noexcept { return tick % 2 == 0; }
  /// Needs no lock.
  [[nodiscard]] bool is_known_over(std::uint64_t tick) const noexcept {
    return tick <= completed_.load(std::memory_order_acquire);
  }

  /// Records a fence on its stream, unless a capture is in the way or that fails. Needs no lock.
  [[nodiscard]] std::optional<std::uint64_t> record(NativeStream stream) noexcept;
  /// A tick for all work so far that the pool can know of. `prompt` asks for a fence now, if that
  /// is possible, so that later work on the stream does not hold the memory up.
  /// For an owned stream it needs no lock.
  [[nodiscard]] std::uint64_t latest_tick(bool prompt) noexcept;

  /// Asks the driver, recording a late fence if none covers `tick`. It does each at most once for
  /// one value of `round`, so a search may ask about many ticks.
  [[nodiscard]] bool is_over(std::uint64_t tick, std::uint64_t round) noexcept;
  [[nodiscard]] bool is_covered(std::uint64_t tick) const noexcept {
    return tick <= last_fence_.load(std::memory_order_relaxed);
  }
  /// The first fence that covers `tick`; one with no event if that work is over or not covered.
  [[nodiscard]] Fence lend_fence(std::uint64_t tick) noexcept;

  [[nodiscard]] std::uint64_t events_recorded() const noexcept {
    return events_recorded_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] SpinLock& lock() noexcept { return lock_; }

 private:
  /// Enough that a stream this far behind the host loses little by coarser fences.
  static constexpr std::size_t kMostFences = 256;

  // These need `lock_`.
  void poll() noexcept;
  /// Declares the work up to `tick` over, and drops the fences before `pending`.
  void pass(std::vector<Fence>::iterator pending, std::uint64_t tick) noexcept;
  void thin_out() noexcept;
  void recycle(Fence& fence) noexcept;

  std::size_t index_;
  Backend* backend_ = nullptr;
  NativeStream owned_ = nullptr;
  std::uint64_t fenced_in_round_ = 0;
  std::uint64_t polled_in_round_ = 0;

  SpinLock lock_;  // For the rest, whose atomics may be read without it.
  std::atomic<std::uint64_t> clock_{0};
  std::atomic<std::uint64_t> last_fence_{0};
  std::atomic<std::uint64_t> unfenced_{0};
  std::atomic<std::uint64_t> completed_{0};
  std::atomic<std::uint64_t> events_recorded_{0};
  std::vector<Fence> fences_;  // Not known to be over, oldest first.
  std::vector<std::shared_ptr<NativeEvent>> spare_events_;
};

[[nodiscard]] inline bool is_known_over(const Stamp& stamp) noexcept {
  return stamp.timeline == nullptr || stamp.timeline->is_known_over(stamp.tick);
}

}  // namespace memlane::detail
