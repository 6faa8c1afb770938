#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "pool/barrier.hpp"
#include "pool/pool_state.hpp"

namespace memlane::detail {

/// Gets back the memory that a pool holds and no live block needs: for a trim, and as the pool's
/// own steps in its `ReclaimChain`. No lock may be held.
class Reclaimer {
 public:
  using Events = std::vector<std::shared_ptr<NativeEvent>>;
  /// The work that keeps unused memory out of reach.
  struct Pending {
    Events events;
    std::vector<Backend*> barriers;  ///< The devices on which some has no event.
    bool is_endless = false;         ///< Some cannot be waited for at all, as a graph's.
  };
  /// Frees what guard mode holds back, and is true if there was any.
  using EmptyQuarantine = std::function<bool(bool may_wait)>;

  Reclaimer(PoolState& pool, EmptyQuarantine empty_quarantine);

  /// Returns the bytes released. It waits for nothing.
  std::size_t trim(std::size_t keep_bytes);
  /// As `trim(0)`, and waits for the device if that releases more.
  std::size_t release_all(Emptier emptier);
  /// For a step that has freed memory: tries the request, and again with all idle memory released.
  [[nodiscard]] bool release_and_attempt(const Shortage& shortage);
  /// How much more a trim would release after a barrier.
  [[nodiscard]] std::size_t releasable_after_barrier(Emptier emptier);
  /// False if there is no other framework, or the request would fail all the same.
  [[nodiscard]] bool could_others_help(const Shortage& shortage);
  void set_callback(OutOfMemoryCallback callback);

  [[nodiscard]] Pending find_pending(Emptier emptier);
  /// Finds out how much of some work is over, so that `is_known_over` tells. With `may_wait` it
  /// first waits for all of it that can be waited for.
  void follow(const PendingWork& work, bool may_wait);
  /// For a wait for the whole device that the caller makes between the two.
  [[nodiscard]] Barrier begin_barrier(Emptier emptier) {
    return begin_barrier(pool_.backend, emptier);
  }
  void end_barrier(const Barrier& barrier) noexcept;
  /// Begins a barrier, waits for the device, and ends it. False, with nothing done, on a thread
  /// that must not wait for the device.
  bool pass_barrier(Emptier emptier) { return pass_barrier(pool_.backend, emptier); }
  /// The same for each device that needs one. False if none does.
  bool pass_barriers(const Pending& pending, Emptier emptier);

 private:
  /// A trim for a `shortage` leaves idle spilled memory alone, and stops the growth of huge pages.
  /// Only one on `request` counts as the end of a program's step.
  enum class Cause : bool { shortage, request };

  std::size_t trim(std::size_t keep_bytes, Cause cause);
  /// Does the bulk of a trim, with the lock free during its driver calls. Gives the bytes released.
  std::size_t release_unlocked(std::size_t keep_bytes);
  /// A bare stream whose work is parked may never come again, and a trim must not wait. So this
  /// starts a barrier on another thread, for a later trim to end.
  void drain_for_parked();
  [[nodiscard]] Barrier begin_barrier(const Backend& device, Emptier emptier);
  bool pass_barrier(Backend& device, Emptier emptier);
  /// It needs the lock.
  void add_pending(Pending& pending, Stamp stamp, Emptier emptier);
  /// False if the request and the live blocks alone pass the limit, so that no wait can help.
  [[nodiscard]] bool could_fit(const Shortage& shortage);
  /// Whether it is the device that lacks the memory, and not just the room under a limit.
  [[nodiscard]] bool is_device_full(const Shortage& shortage);
  /// Whether another framework uses this pool or one beside it.
  [[nodiscard]] bool has_others(const Framework* framework);
  void count_host_wait() noexcept;
  /// Passes barriers until the request is served, or no more can help.
  [[nodiscard]] bool empty_for(const Shortage& shortage, Emptier emptier);

  // The steps.
  [[nodiscard]] ReclaimChain::Outcome ask_callback(Shortage& shortage);
  [[nodiscard]] bool wait_for_frees(const Shortage& shortage);
  [[nodiscard]] bool wait_for_device(const Shortage& shortage);
  [[nodiscard]] bool take_from_others(const Shortage& shortage);
  [[nodiscard]] bool wait_for_drops(const Shortage& shortage);

  PoolState& pool_;
  std::atomic<int> unlocked_releases_{0};
  const EmptyQuarantine empty_quarantine_;
  std::vector<std::shared_ptr<const ReclaimChain::Step>> steps_;

  // Under the pool's lock.
  std::shared_ptr<const OutOfMemoryCallback> callback_;
  Backend* follows_parked_ = nullptr;  // Where `follow` has met parked work since the last drain.
  Barrier background_barrier_;
  std::weak_ptr<const void> background_drain_;  // Expires when the device has drained for it.
};

}  // namespace memlane::detail
