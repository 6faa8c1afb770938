// A pool's evictor and streamer, behind their locks.
//
// An evicted block keeps its addresses, with host memory behind them, so any kernel can still use
// it. Announcing a use only makes that fast: the use gets a copy on the device.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "residency/evictor.hpp"
#include "residency/pause.hpp"

namespace memlane::detail {

/// It is thread-safe.
class Eviction final : public Residency {
 public:
  /// Memory for one use.
  struct Use {
    Address address = 0;
    FetchRing::Copy* copy = nullptr;
  };

  explicit Eviction(PoolCore& core) : core_(core), pool_(core.state) {}
  /// Throws `std::invalid_argument` if the pool cannot spill.
  [[nodiscard]] static Eviction& of(PoolCore& core, const char* operation);

  // For memlane's own buffers, which are whole blocks.
  /// No work is pending on it.
  void add(AddressRange block);
  /// Frees it, after the work of its uses.
  void remove(Address block);
  [[nodiscard]] Use hold(AddressRange block, const Stream& stream, bool writes);
  void release(Address block, const Stream& stream) noexcept;
  void prefetch(Address block);

  // For a framework's.
  void set_framework(const Framework* framework, HoldThreads hold_threads);
  /// With no stream, as during a capture, the read is only noted.
  [[nodiscard]] Use begin_read(const Read& read, const Stream& stream);
  void finish_read(Use use, const Stream& stream) noexcept;
  void note_write(AddressRange range) noexcept;
  void note_escape(AddressRange range, std::unique_ptr<const BufferWatch> watch);
  void keep_resident(std::set<Address> blocks);
  void expect_state(bool is_expected);
  void end_step();
  void note_state(AddressRange range, const MakeWatch& watch);
  void note_lookup(AddressRange table, bool is_sparse, const MakeWatch& watch);
  /// The most that the pool can reserve, as things stand.
  [[nodiscard]] std::size_t find_ceiling();
  [[nodiscard]] bool has_graphs() const { return evictor_.has_graphs(); }

  /// False while nothing is on the host and there is no ring. It takes no lock.
  [[nodiscard]] bool is_active() const noexcept {
    return pool_.heaps.spill->is_in_use || has_ring_;
  }
  [[nodiscard]] std::size_t bytes_on_host(AddressRange range) const;
  /// Frees the ring if nothing is on the host. False if it frees nothing.
  bool release_unused_ring();

  void end_all() noexcept override;
  void forget_other_threads() noexcept override;

 private:
  /// Adds its step to the pool's chain, and its hook to the pool's pauses.
  void start();
  /// Finds a framework's buffer, or else adds it with `role`. It needs `streaming_`.
  TrackedBuffer& track(AddressRange range, const MakeWatch& watch, Role role);
  /// What must be done with no lock held, before a use: a review that is due, and a larger ring.
  void prepare(AddressRange range);
  /// Ends the period if it has had `passes`. It lets go of the lock meanwhile.
  void review_after(std::uint32_t passes, std::unique_lock<std::mutex>& streaming);
  /// Gives back the host memory of evicted blocks that were freed, and whose work is over.
  void collect_freed();
  /// For a use of `bytes`.
  void grow_ring(std::size_t bytes, std::size_t wanted);
  /// Whether there is one afterwards.
  bool make_ring(std::size_t bytes);
  /// It needs `streaming_`.
  void drop_ring();
  /// It needs `streaming_`, and reports no failure: the buffers are then fetched at their use.
  void try_fetching_ahead() noexcept;

  PoolCore& core_;
  PoolState& pool_;
  // Taken in this order, and before the pool's lock.
  std::mutex moving_;     // For the evictor.
  std::mutex streaming_;  // For the streamer, and what follows it.
  std::atomic<std::thread::id> mover_;
  std::atomic<bool> has_started_{false};
  std::atomic<bool> has_ring_{false};
  Streamer streamer_{pool_};
  Evictor evictor_{core_, streamer_, streaming_};
  std::size_t ring_wanted_ = 0;  // The most that has been asked for, if only in vain.
  std::shared_ptr<const ReclaimChain::Step> step_;
  std::shared_ptr<const PauseHook> pause_hook_;
};

}  // namespace memlane::detail
