#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "pool/pool_core.hpp"
#include "residency/block_mover.hpp"
#include "residency/streamer.hpp"

namespace memlane::detail {

/// Decides what is on the device: it evicts blocks for a request that would fail, and brings them
/// back when there is room. Calls do not overlap, and take `streaming`, the streamer's mutex.
class Evictor {
 public:
  Evictor(PoolCore& core, Streamer& streamer, std::mutex& streaming)
      : core_(core),
        pool_(core.state),
        spill_(*pool_.heaps.spill),
        streamer_(streamer),
        streaming_(streaming),
        mover_(pool_) {}

  /// Any large block of the framework may be evicted from now on; with null, none.
  void set_framework(const Framework* framework, HoldThreads hold_threads);

  /// It needs `streaming`, and may overlap other calls.
  void keep_resident(std::set<Address> blocks) noexcept { kept_ = std::move(blocks); }

  /// While set, the blocks that are made count as an optimizer's state.
  void expect_state(bool is_expected);

  /// Whether the request has been served.
  [[nodiscard]] bool make_room(const Shortage& shortage);

  /// Brings blocks back if the last period has left room, or gives idle blocks' room to busy ones.
  void review();
  /// The passes between two reviews. It grows whenever one has done harm or no good.
  [[nodiscard]] std::uint32_t patience() const noexcept { return patience_; }
  /// The most that the pool can reserve, as things stand.
  [[nodiscard]] std::size_t find_ceiling() { return find_ceiling(framework_); }
  /// Whether a framework's graph is being captured, or may live. No block comes back meanwhile: the
  /// driver crashes at the launch of a copy that was captured in host pages that have since gone.
  /// It may overlap other calls.
  [[nodiscard]] bool has_graphs() const;

 private:
  static constexpr std::uint32_t kLeastPatience = 4;

  [[nodiscard]] std::size_t find_ceiling(const Framework* framework);
  [[nodiscard]] bool is_frameworks_block(const Block& block) const noexcept;
  /// It needs the pool's lock.
  [[nodiscard]] bool is_in_main_heap(const Block& block) const noexcept;
  /// It needs `streaming_`.
  [[nodiscard]] std::vector<Candidate> find_candidates(std::size_t ceiling);
  /// Calls `move` for each block, while no work is pending on any and none can be queued. Gives the
  /// sum of the results.
  std::size_t move_all(const std::vector<Candidate>& blocks,
                       const std::function<std::size_t(const Candidate&)>& move);
  [[nodiscard]] std::shared_ptr<const void> hold_framework();
  /// The most of the device that live blocks have taken since the last call.
  [[nodiscard]] std::size_t take_recent_peak();
  void restore(std::size_t bytes, std::size_t ceiling);
  /// Evicts blocks that matter less than some that are away, which the next review brings back.
  void exchange(std::size_t ceiling);
  /// No request needs a review's moves, so they wait for the devices only for a while.
  [[nodiscard]] bool may_move_for_review();
  void lose_patience() noexcept;
  void report();

  PoolCore& core_;
  PoolState& pool_;
  Spill& spill_;
  Streamer& streamer_;
  std::mutex& streaming_;
  BlockMover mover_;
  const Framework* framework_ = nullptr;
  HoldThreads hold_threads_;
  std::optional<std::set<Address>> before_state_;  // The blocks that `expect_state` found.
  std::set<Address> kept_;                         // Under `streaming_`.
  std::chrono::steady_clock::time_point next_hold_;
  std::atomic<std::uint32_t> patience_{kLeastPatience};
  bool has_restored_ = false;  // Since the last shortage.
  bool was_short_ = false;     // Since the last review.
  bool has_reported_ = false;
};

}  // namespace memlane::detail
