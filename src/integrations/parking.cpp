#include <memlane/detail/parking.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <list>
#include <mutex>
#include <ranges>
#include <utility>
#include <vector>

#include "base/at_scope_end.hpp"
#include "base/message.hpp"
#include "base/profiler_range.hpp"
#include "integrations/parked_block.hpp"
#include "residency/eviction.hpp"
#include "residency/finish_devices.hpp"

namespace memlane::detail::framework {
namespace {

using Clock = std::chrono::steady_clock;

/// This share of the ceiling is freed beyond the need, so that the next small requests fit too.
constexpr std::size_t kCeilingPerSpareByte = 128;
/// A backward pass has peaks of its own, so buffers come back only to room beyond this share.
constexpr std::size_t kCeilingPerKeptByte = 16;
/// A forward pass makes activations several times as fast as the link takes them. So copies start
/// this many times the last step's excess below the ceiling.
constexpr std::size_t kLeadPerByte = 3;
/// No request needs those copies yet, and the device may be waiting for this very thread.
constexpr std::chrono::milliseconds kLongestWaitAhead{1000};
/// Getting host memory takes far longer than a step, so it is kept for the next spike.
constexpr std::chrono::seconds kHostMemoryKept{60};

}  // namespace

class Parking::State {
 public:
  State(Allocator::State& allocator, Gather gather)
      : allocator_(allocator),
        pool_(allocator.core.state),
        eviction_(Eviction::of(allocator.core, "spill")),
        gather_(std::move(gather)) {}

  void offer(const void* key, const BlockInfo& block, std::unique_ptr<MovableBuffer> buffer) {
    const std::lock_guard guard(mutex_);
    entries_.emplace_back(key, allocator_, block, std::move(buffer));
  }
  void recall(const void* key);
  void release_dropped() {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) prune();
  }
  /// Whether the request has been served. `is_last` means that only eviction is left to try.
  [[nodiscard]] bool make_room(const Shortage& shortage, bool is_last);
  void save_ahead();
  void fetch_ahead();

  std::atomic<bool> has_parked{false};  ///< Lately.
  std::vector<std::shared_ptr<const ReclaimChain::Step>> steps;

 private:
  struct Entry : ParkedBlock {
    Entry(const void* given, Allocator::State& allocator, const BlockInfo& block,
          std::unique_ptr<MovableBuffer> buffer) noexcept
        : ParkedBlock(allocator, block, std::move(buffer)), key(given) {}

    const void* key;
  };

  /// Only activations that alone are too much go: while weights or state are on the host, more of
  /// those cost less.
  [[nodiscard]] bool may_park() const;
  /// A graph may have any address, and another context has other streams.
  [[nodiscard]] bool may_copy() const {
    return pool_.backend.owns_null_stream() && !eviction_.has_graphs();
  }
  /// Starts to copy up to about `bytes` more to the host, and forgets the buffers that cannot go.
  /// False if there was none to try. It lets go of the lock meanwhile.
  bool save(std::size_t bytes, bool is_needed, std::unique_lock<std::mutex>& lock);
  /// Frees about `bytes` of the device, of blocks that have a copy on the host. False if none has.
  bool leave(std::size_t bytes);
  /// Forgets the buffers that are gone. With the last of them, a step is over.
  void prune();
  template <typename Holds>
  [[nodiscard]] std::size_t bytes_of(Holds holds) const {
    std::size_t bytes = 0;
    for (const Entry& entry : entries_) bytes += holds(entry) ? entry.bytes() : 0;
    return bytes;
  }
  /// What the live blocks take of the device, with the parts of their pages that they strand.
  [[nodiscard]] std::size_t live_on_device() const;
  /// Brings that up to date. `is_trimmed` means that the pool has released all that it can.
  void survey(bool is_trimmed);
  /// The entries' blocks that are there.
  [[nodiscard]] std::size_t own_on_host() const;
  [[nodiscard]] std::size_t most_reserved() const;
  [[nodiscard]] const Stream& copier();
  void report();

  Allocator::State& allocator_;
  PoolState& pool_;
  Eviction& eviction_;
  const Gather gather_;
  std::atomic<bool> is_parking_{false};  // One thread does at a time, and no other waits for it.

  // A buffer that moves may need the framework's interpreter. So a caller that may hold that waits
  // for this only while `is_parking_`, and no other thread moves a buffer under it.
  std::mutex mutex_;          // For the rest, and the private calls above.
  std::list<Entry> entries_;  // The one that is used last comes first.
  Stream copier_;
  std::size_t ceiling_ = 0;  // At the last shortage.
  std::size_t stranded_ = 0;
  std::size_t others_on_host_ = 0;
  std::size_t excess_ = 0;     // The most that has been on the host in this step.
  std::size_t expected_ = 0;   // The same for the last step that had entries.
  std::size_t next_look_ = 0;  // The live bytes from which `save_ahead` gathers again.
  bool has_entered_ = false;   // Whether this step has had entries.
  bool has_reported_ = false;
  Clock::time_point last_parked_;
};

bool Parking::State::may_park() const {
  if (pool_.heaps.backing != Backing::pages || allocator_.core.guarded || !may_copy()) return false;
  const PoolLock lock(pool_);
  return pool_.heaps.spill->evicted_bytes == 0;
}

bool Parking::State::make_room(const Shortage& shortage, bool is_last) {
  if (!may_wait_for_device()) return false;
  release_dropped();
  if (shortage.framework != &allocator_ || shortage.is_live || is_parking_.exchange(true)) {
    return false;
  }
  const AtScopeEnd leave_turn([&] { is_parking_ = false; });
  if (!may_park()) return false;
  const ProfilerRange range("park", shortage.bytes);
  Reclaimer& reclaimer = allocator_.core.reclaimer;
  if (is_last && reclaimer.pass_barrier({.framework = &allocator_, .takes_from_others = true}) &&
      reclaimer.release_and_attempt(shortage)) {
    return true;
  }
  std::unique_lock lock(mutex_);
  survey(is_last);
  const auto find_lacking = [&] {
    return less(live_on_device() + shortage.bytes + ceiling_ / kCeilingPerSpareByte, ceiling_);
  };
  ceiling_ = most_reserved();
  if (find_lacking() == 0 || shortage.bytes > ceiling_) return false;
  lock.unlock();
  const std::size_t ceiling = eviction_.find_ceiling();  // From now on, libraries keep some room.
  lock.lock();
  ceiling_ = ceiling;
  bool has_left = false;
  while (const std::size_t lacking = find_lacking()) {
    if (leave(lacking)) {
      has_left = true;
    } else if (!save(lacking, true, lock)) {
      break;
    }
  }
  lock.unlock();
  return has_left && shortage.attempt();
}

bool Parking::State::save(std::size_t bytes, bool is_needed, std::unique_lock<std::mutex>& lock) {
  const auto is_offered = [](const Entry& each) { return !each.is_on_host() && !each.is_moving(); };
  const std::size_t offered = bytes_of(is_offered);
  lock.unlock();
  if (offered < bytes) gather_(bytes - offered);
  lock.lock();
  if (bytes_of(is_offered) == 0) return false;
  has_entered_ = true;
  lock.unlock();
  // Any stream may still be using them, since the program has counted on their staying.
  const bool is_idle = is_needed || devices_finish_within(pool_, kLongestWaitAhead);
  if (is_needed) finish_devices(pool_, allocator_.core.reclaimer);
  lock.lock();
  if (!is_idle) return false;
  for (auto entry = entries_.begin(); entry != entries_.end() && bytes != 0;) {
    if (!is_offered(*entry)) {
      ++entry;
    } else if (entry->start_move(copier())) {
      bytes = less(bytes, entry++->bytes());
    } else {
      entry = entries_.erase(entry);
    }
  }
  return true;
}

bool Parking::State::leave(std::size_t bytes) {
  std::size_t freed = 0;
  for (Entry& entry : entries_) {
    if (freed >= bytes || !entry.is_moving()) continue;
    entry.is_on_host() ? entry.cancel_move() : entry.finish_move();
    freed += entry.bytes();
  }
  if (freed == 0) return false;
  excess_ = std::max(excess_, bytes_of(std::mem_fn(&Entry::is_on_host)));
  last_parked_ = Clock::now();
  has_parked = true;
  return true;
}

void Parking::State::save_ahead() {
  if (!may_wait_for_device() || is_parking_.exchange(true)) return;
  const AtScopeEnd leave_turn([&] { is_parking_ = false; });
  std::unique_lock lock(mutex_);
  prune();
  if (entries_.empty() && Clock::now() > last_parked_ + kHostMemoryKept) {
    has_parked = false;
    expected_ = 0;
    const PoolLock pool_lock(pool_);
    return pool_.heaps.spill->trim(pool_.heaps.begin_search());
  }
  const std::size_t wanted = less(expected_, bytes_of([](const Entry&) { return true; }));
  const std::size_t live = live_on_device();
  if (wanted == 0 || live < next_look_ || live + kLeadPerByte * expected_ < ceiling_) return;
  next_look_ = live + wanted;
  if (may_park()) save(wanted, false, lock);
}

void Parking::State::fetch_ahead() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  for (Entry& entry : entries_ | std::views::reverse) {
    if (!entry.is_on_host() || entry.is_moving() || entry.is_gone()) continue;
    const bool has_room =
        live_on_device() + entry.bytes() + ceiling_ / kCeilingPerKeptByte <= ceiling_;
    if (!has_room || !may_copy() || !entry.start_move(copier())) return;
  }
}

void Parking::State::recall(const void* key) {
  std::list<Entry> recalled;
  std::unique_lock lock(mutex_);
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) return;
  recalled.splice(recalled.end(), entries_, entry);
  if (!entry->is_on_host()) return;
  if (!entry->is_moving() && !(may_copy() && entry->start_move(copier()))) return;
  lock.unlock();
  entry->finish_move();
}

void Parking::State::prune() {
  entries_.remove_if(std::mem_fn(&Entry::is_gone));
  if (!entries_.empty() || !std::exchange(has_entered_, false)) return;
  report();
  expected_ = std::exchange(excess_, 0);
  next_look_ = 0;
}

std::size_t Parking::State::own_on_host() const {
  return bytes_of(
      [](const Entry& each) { return each.is_on_host() ? !each.is_gone() : each.is_moving(); });
}

std::size_t Parking::State::live_on_device() const {
  return less(pool_.live.estimate(), own_on_host() + others_on_host_) + stranded_;
}

void Parking::State::survey(bool is_trimmed) {
  const PoolLock lock(pool_);
  std::size_t on_host = 0;
  pool_.large_blocks.for_each([&](const Block& block) {
    const AddressRange part = pool_.heaps.spill->on_host({block.address, block.end()});
    on_host += part.begin != part.end ? block.requested : 0;
  });
  others_on_host_ = less(on_host, own_on_host());
  if (is_trimmed) {
    stranded_ = less(pool_.heaps.account.reserved, less(pool_.live.estimate(), on_host));
  }
}

std::size_t Parking::State::most_reserved() const {
  const std::size_t available = pool_.heaps.account.available();
  const PoolLock lock(pool_);
  return std::min(pool_.limit_for(&allocator_).value_or(SIZE_MAX),
                  pool_.heaps.account.reserved + available);
}

const Stream& Parking::State::copier() {
  if (!copier_) copier_ = Stream(allocator_.pool.device());
  return copier_;
}

void Parking::State::report() {
  if (excess_ == 0 || std::exchange(has_reported_, true)) return;
  std::fprintf(stderr,
               "memlane: %s of a step's activations did not fit on %s, and crossed the link both "
               "ways. Beyond about a tenth of the GPU, gradient checkpointing is faster.\n",
               round_bytes(excess_).c_str(), pool_.describe().c_str());
}

Parking::Parking(Allocator& allocator, Gather gather)
    : state_(std::make_shared<State>(allocator.state(), std::move(gather))) {
  using Outcome = ReclaimChain::Outcome;
  // The first spares the pool from releasing its idle pages, only to need them again.
  for (const auto rank : {ReclaimChain::Rank::early_parking, ReclaimChain::Rank::parking}) {
    const auto step = [rank, weak = std::weak_ptr(state_)](const Shortage& shortage) {
      const std::shared_ptr<State> state = weak.lock();
      const bool is_last = rank == ReclaimChain::Rank::parking;
      return state && state->make_room(shortage, is_last) ? Outcome::served : Outcome::go_on;
    };
    state_->steps.push_back(allocator.state().core.state.reclaim_chain.add(rank, step));
  }
}

Parking::~Parking() = default;

void Parking::offer(const void* key, const BlockInfo& block,
                    std::unique_ptr<MovableBuffer> buffer) {
  state_->offer(key, block, std::move(buffer));
}

void Parking::recall(const void* key) { state_->recall(key); }

void Parking::release_dropped() { state_->release_dropped(); }

void Parking::note_forward() {
  if (state_->has_parked) state_->save_ahead();
}

void Parking::note_backward() {
  if (state_->has_parked) state_->fetch_ahead();
}

}  // namespace memlane::detail::framework
