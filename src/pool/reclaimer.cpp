#include "pool/reclaimer.hpp"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/at_scope_end.hpp"
#include "base/backoff.hpp"
#include "base/profiler_range.hpp"
#include "device/cpu/work_queue.hpp"
#include "pool/registry.hpp"
#include "pool/transfer_calls.hpp"
#include "pool/unused_memory.hpp"
#include "sync/custody.hpp"

namespace memlane::detail {
namespace {

using Outcome = ReclaimChain::Outcome;

constexpr std::chrono::microseconds kPollInterval{50};
/// Other threads can take what a barrier has freed, and free it again, before the request's turn.
constexpr int kMostBarriers = 32;
/// Other threads can take what the callback has freed, so it is asked again. The bound is for a
/// callback that only frees what it has just allocated.
constexpr int kMostFruitlessCalls = 256;
/// A block may lie in a page that is there already at each end.
constexpr std::size_t kMostRounding = 2 * HeapGroup::kCoarsePage;
/// Bounded, since a drop may be waiting for the capture that the request is made in.
constexpr std::chrono::milliseconds kLongestDropAwaited{500};

Outcome outcome_of(bool is_served) noexcept { return is_served ? Outcome::served : Outcome::go_on; }

PoolStats count(PoolState& pool) {
  const PoolLock lock(pool);
  return pool.count();
}

}  // namespace

Reclaimer::Reclaimer(PoolState& pool, EmptyQuarantine empty_quarantine)
    : pool_(pool), empty_quarantine_(std::move(empty_quarantine)) {
  using Rank = ReclaimChain::Rank;
  const auto add = [&](Rank rank, auto is_served) {
    steps_.push_back(pool_.reclaim_chain.add(
        rank, [is_served](const Shortage& shortage) { return outcome_of(is_served(shortage)); }));
  };
  add(Rank::quarantine,
      [this](const Shortage& shortage) { return empty_quarantine_(true) && shortage.attempt(); });
  add(Rank::withheld, [this](const Shortage& shortage) {
    return pool_.serves_frameworks.load() && wait_for_device(shortage);
  });
  steps_.push_back(pool_.reclaim_chain.add(
      Rank::callback, [this](Shortage& shortage) { return ask_callback(shortage); }));
  add(Rank::pending_frees, [this](const Shortage& shortage) { return wait_for_frees(shortage); });
  add(Rank::barrier, [this](const Shortage& shortage) {
    return wait_for_device(shortage) || wait_for_drops(shortage);
  });
  add(Rank::other_frameworks,
      [this](const Shortage& shortage) { return take_from_others(shortage); });
}

std::size_t Reclaimer::trim(std::size_t keep_bytes) {
  drain_for_parked();
  {
    const PoolLock lock(pool_);
    pool_.heaps.main.for_each_group([](HeapGroup& group) { group.begin_trim(); });
  }
  return trim(keep_bytes, Cause::request);
}

void Reclaimer::drain_for_parked() {
  std::unique_ptr<Custody> custody;
  Backend* device = nullptr;
  {
    const PoolLock lock(pool_, "trim");
    // A drain that could get no thread goes with the next one, so it is not waited for.
    if (is_draining_elsewhere() && !background_drain_.expired()) return;
    HeapSet& heaps = pool_.heaps;
    StreamContexts& contexts = pool_.contexts;
    const Barrier last = std::exchange(background_barrier_, {});
    if (background_drain_.expired()) last.end(heaps);
    device = std::exchange(follows_parked_, nullptr);
    const auto is_parked = [&](StreamContext& each) { return contexts.is_parked(each.timeline); };
    if (std::ranges::none_of(contexts.all(), is_parked)) return;
    heaps.for_each_pending(heaps.begin_search(), [&](const Stamp& stamp) {
      if (contexts.is_parked(*stamp.timeline)) device = stamp.timeline->backend();
    });
    if (device == nullptr) return;
    custody = std::make_unique<Custody>(std::make_shared<char>());
    background_barrier_.begin(contexts, *device, {});
    background_drain_ = custody->owner;
  }
  release_after_drain(std::move(custody), *device);
}

std::size_t Reclaimer::trim(std::size_t keep_bytes, Cause cause) {
  pool_.backend.require_usable("trim");
  const ProfilerRange range("trim", keep_bytes);
  empty_quarantine_(false);
  // In a shortage the lock is kept, so that no other thread takes the room that is made.
  const std::size_t unlocked = cause == Cause::request ? release_unlocked(keep_bytes) : 0;
  // Whoever trims counts on the memory being back, even if another trim got to it first.
  poll_until([&] { return unlocked_releases_.load() == 0; });
  const PoolLock lock(pool_);
  HeapSet& heaps = pool_.heaps;
  const std::size_t before = heaps.account.reserved + unlocked;
  const ReuseCheck reuse = heaps.begin_search();
  heaps.trim(keep_bytes, reuse);
  if (cause == Cause::shortage) {
    heaps.main.for_each_group([](HeapGroup& group) { group.forgo_huge_pages(); });
  } else {
    if (heaps.spill) heaps.spill->trim(reuse);
    heaps.main.for_each_group([&](HeapGroup& group) { group.end_trim(pool_.large_allocations); });
  }
  heaps.budget.note_peak(pool_.live.peak());
  heaps.budget.forget_above(std::max(keep_bytes, heaps.account.reserved));
  pool_.large_hint.clear_if_empty();
  return before - heaps.account.reserved;
}

std::size_t Reclaimer::release_unlocked(std::size_t keep_bytes) {
  HeapSet& heaps = pool_.heaps;
  if (heaps.backing != Backing::pages) return 0;
  std::size_t released = 0;
  // The main heaps last as long as the pool.
  for (std::size_t which = 0;; ++which) {
    std::optional<PoolLock> lock(pool_);
    const std::size_t group = which / HeapGroup::kHeaps;
    if (group == heaps.main.count()) return released;
    auto* heap = static_cast<PagedHeap*>(heaps.main[group].find(which % HeapGroup::kHeaps));
    // What arenas hold is released under the lock, and before these heaps need give up any more.
    const std::size_t held = heaps.main.reserved();
    if (heap == nullptr || held <= keep_bytes) continue;
    const ReuseCheck reuse = heaps.begin_search();
    heaps.segments.take_back_all(reuse);
    Mapper mapper;
    heap->claim_idle(held - keep_bytes, reuse, mapper);
    if (!mapper.has_work()) continue;
    ++pool_.unlocked_driver_work;
    ++unlocked_releases_;
    lock.reset();
    mapper.run(heaps.account.source());
    lock.emplace(pool_);
    released += heap->publish(mapper);
    heap->tidy_regions(heaps.begin_search());
    --unlocked_releases_;
    --pool_.unlocked_driver_work;
  }
}

std::size_t Reclaimer::release_all(Emptier emptier) {
  empty_quarantine_(true);
  std::size_t bytes = trim(0);
  const bool has_more = [&] {
    const PoolLock lock(pool_);
    return could_release_after_barrier(pool_.heaps, emptier);
  }();
  if (has_more && pass_barrier(emptier)) bytes += trim(0);
  return bytes;
}

bool Reclaimer::release_and_attempt(const Shortage& shortage) {
  if (shortage.attempt()) return true;
  trim(0, Cause::shortage);
  // Another thread may still be returning memory to the device, or mapping a run that it has
  // claimed.
  poll_until([&] { return pool_.unlocked_driver_work.load() == 0; });
  return shortage.attempt();
}

void Reclaimer::set_callback(OutOfMemoryCallback callback) {
  auto held = callback ? std::make_shared<const OutOfMemoryCallback>(std::move(callback)) : nullptr;
  const PoolLock lock(pool_, "set_out_of_memory_callback");
  callback_.swap(held);
}

Reclaimer::Pending Reclaimer::find_pending(Emptier emptier) {
  const PoolLock lock(pool_);
  HeapSet& heaps = pool_.heaps;
  // The first and the last of each stream: the first may be enough, and the last is all there is.
  std::unordered_map<Timeline*, std::pair<std::uint64_t, std::uint64_t>> spans;
  heaps.for_each_pending(heaps.begin_search(), [&](const Stamp& stamp) {
    auto& [first, last] = spans.try_emplace(stamp.timeline, stamp.tick, stamp.tick).first->second;
    first = std::min(first, stamp.tick);
    last = std::max(last, stamp.tick);
  });
  Pending pending{.events = {}, .barriers = {}, .is_endless = !heaps.deferred.empty()};
  for (const auto& [timeline, span] : spans) {
    add_pending(pending, {timeline, span.first}, emptier);
    add_pending(pending, {timeline, span.second}, emptier);
  }
  return pending;
}

void Reclaimer::add_pending(Pending& pending, Stamp stamp, Emptier emptier) {
  Timeline& timeline = *stamp.timeline;
  auto event = timeline.lend_fence(stamp.tick).event;
  if (event && !event->backend().is_lost() && event->can_be_awaited()) {
    pending.events.push_back(std::move(event));
  } else if (!is_known_over(stamp)) {
    Backend* device = timeline.backend();
    const bool ends_with_barrier =
        !event && (device == &pool_.backend || pool_.contexts.is_parked(timeline)) &&
        !pool_.contexts.all()[timeline.index()].is_spared(emptier);
    if (!ends_with_barrier) {
      pending.is_endless = true;
    } else if (std::ranges::count(pending.barriers, device) == 0) {
      pending.barriers.push_back(device);
    }
  }
}

void Reclaimer::follow(const PendingWork& work, bool may_wait) {
  if (work.empty()) return;
  Pending pending;
  {
    const PoolLock lock(pool_);
    const ReuseCheck reuse = pool_.heaps.begin_search();
    for (const Stamp& stamp : work) {
      if (reuse.is_over(stamp)) continue;
      if (pool_.contexts.is_parked(*stamp.timeline)) follows_parked_ = stamp.timeline->backend();
      if (may_wait) add_pending(pending, stamp, kFromAllFrameworks);
    }
  }
  for (const auto& event : pending.events) event->synchronize();
  pass_barriers(pending, kFromAllFrameworks);
  if (may_wait) follow(work, false);
}

Barrier Reclaimer::begin_barrier(const Backend& device, Emptier emptier) {
  Barrier barrier;
  const PoolLock lock(pool_, "synchronize");
  barrier.begin(pool_.contexts, device, emptier);
  return barrier;
}

void Reclaimer::end_barrier(const Barrier& barrier) noexcept {
  const PoolLock lock(pool_);
  barrier.end(pool_.heaps);
}

bool Reclaimer::pass_barriers(const Pending& pending, Emptier emptier) {
  const auto pass = [&](Backend* device) { return pass_barrier(*device, emptier); };
  return !pending.barriers.empty() && std::ranges::all_of(pending.barriers, pass);
}

bool Reclaimer::pass_barrier(Backend& device, Emptier emptier) {
  if (WorkQueue::on_a_worker()) return false;  // The device may be waiting for this very work.
  const Barrier barrier = begin_barrier(device, emptier);
  device.drain();
  end_barrier(barrier);
  return true;
}

bool Reclaimer::could_fit(const Shortage& shortage) {
  if (shortage.is_live) return true;
  const PoolLock lock(pool_);
  return !pool_.exceeds_limits(shortage.framework, shortage.bytes, pool_.count().live_bytes);
}

bool Reclaimer::is_device_full(const Shortage& shortage) {
  const PoolLock lock(pool_);
  return !pool_.limit_for(shortage.framework) || pool_.heaps.account.available() < shortage.bytes;
}

bool Reclaimer::has_others(const Framework* framework) {
  bool has = false;
  const auto look_at = [&](Reclaimer& each) {
    const PoolLock lock(each.pool_);
    for (const StreamContext& context : each.pool_.contexts.all()) {
      has = has || context.serves_another_than(framework);
    }
  };
  look_at(*this);
  for_each_pool_beside(pool_, look_at);
  return has;
}

std::size_t Reclaimer::releasable_after_barrier(Emptier emptier) {
  const PoolLock lock(pool_);
  pool_.heaps.segments.take_back_all(pool_.heaps.begin_search());
  return detail::releasable_after_barrier(pool_.heaps, emptier);
}

bool Reclaimer::could_others_help(const Shortage& shortage) {
  if (!has_others(shortage.framework) || !could_fit(shortage)) return false;
  if (shortage.may_shrink) return true;
  const Emptier emptier{.framework = shortage.framework, .takes_from_others = true};
  const std::size_t here = releasable_after_barrier(emptier);
  std::size_t beside = 0;
  for_each_pool_beside(
      pool_, [&](Reclaimer& other) { beside += other.releasable_after_barrier(emptier); });

  const PoolLock lock(pool_);
  HeapSet& heaps = pool_.heaps;
  const std::size_t in_quota = heaps.room_in_quota(shortage.framework);
  const std::size_t under_limit = heaps.room_under(pool_.common_limit().value_or(SIZE_MAX));
  const std::size_t room = std::min(heaps.account.available(), under_limit);
  if (in_quota <= room) return false;  // No other framework's memory counts against a quota.
  if (shortage.may_take_holes && shortage.bytes <= in_quota &&
      has_hole_after_barrier(heaps, emptier, shortage.bytes)) {
    return true;
  }
  if (here + beside == 0) return false;
  if (pool_.unlocked_driver_work.load() != 0) return true;  // The account is not exact.
  const std::size_t gain = here + std::min(beside, under_limit - room);
  const std::size_t held = heaps.account.reserved + heaps.unreserved();
  const std::size_t holes = held - std::min(held, pool_.count().live_bytes + here);
  const std::size_t least = shortage.bytes - std::min({shortage.bytes, holes, kMostRounding});
  return least <= std::min(room + gain, in_quota);
}

void Reclaimer::count_host_wait() noexcept {
  const PoolLock lock(pool_);
  ++pool_.host_waits;
}

Outcome Reclaimer::ask_callback(Shortage& shortage) {
  // A request that fails inside a callback fails for good, or the two would recurse.
  static constinit thread_local bool in_callback = false;
  std::shared_ptr<const OutOfMemoryCallback> callback;
  // A pause waits for transfers, so one must not wait for a callback that may be pausing.
  if (shortage.may_call_back && !in_callback && !TransferCall::is_on_this_thread()) {
    const PoolLock lock(pool_);
    callback = callback_;
  }
  if (!callback) return Outcome::go_on;
  if (take_from_others(shortage)) return Outcome::served;  // The program's own caches are dearer.
  const PoolStats before = count(pool_);
  const bool has_freed = [&] {
    in_callback = true;
    const AtScopeEnd leave([] { in_callback = false; });
    return (*callback)(shortage.bytes);
  }();
  if (has_freed) empty_quarantine_(true);
  // A callback that says it freed something, and did not, is not asked again.
  const PoolStats after = count(pool_);
  const auto frees = [](const PoolStats& stats) { return stats.allocations - stats.live_blocks; };
  shortage.may_call_back =
      has_freed && (after.live_bytes < before.live_bytes ||
                    (frees(after) != frees(before) && ++shortage.fruitless < kMostFruitlessCalls));
  if (has_freed && shortage.attempt()) return Outcome::served;
  return shortage.may_call_back ? Outcome::go_round : Outcome::go_on;
}

bool Reclaimer::wait_for_frees(const Shortage& shortage) {
  if (!could_fit(shortage)) return false;
  const ProfilerRange range("wait for memory", shortage.bytes);
  Events pending = find_pending({}).events;
  if (is_device_full(shortage)) {
    for_each_pool_beside(pool_, [](Reclaimer& other) { other.trim(0); });
  }
  // Polling, unlike waiting for one event, goes on as soon as any stream has freed enough.
  for (bool counted = false;;) {
    if (release_and_attempt(shortage)) return true;
    if (pending.empty()) return false;
    if (!std::exchange(counted, true)) count_host_wait();
    while (std::erase_if(pending, [](const auto& event) { return event->ready(); }) == 0) {
      std::this_thread::sleep_for(kPollInterval);
    }
  }
}

bool Reclaimer::wait_for_device(const Shortage& shortage) {
  return could_fit(shortage) && empty_for(shortage, {shortage.framework});
}

bool Reclaimer::take_from_others(const Shortage& shortage) {
  const bool are_others = has_others(shortage.framework);
  if (!are_others && !pool_.serves_frameworks.load()) return false;
  // Its own cache may have been refilled, or passed over while what is now free counted as live.
  if (are_others && wait_for_device(shortage)) return true;

  const auto count_last_resorts = [&](int change) {
    const PoolLock lock(pool_);
    pool_.heaps.main.serving(shortage.framework).last_resorts += change;
  };
  count_last_resorts(1);
  const AtScopeEnd leave([&] { count_last_resorts(-1); });
  if (shortage.attempt()) return true;
  if (could_others_help(shortage)) {
    return empty_for(shortage, {.framework = shortage.framework, .takes_from_others = true});
  }
  // Another thread may have emptied their caches, and still be giving the memory back.
  return are_others && could_fit(shortage) && release_and_attempt(shortage);
}

bool Reclaimer::empty_for(const Shortage& shortage, Emptier emptier) {
  if (is_device_full(shortage)) {
    for_each_pool_beside(pool_, [&](Reclaimer& other) {
      if (other.pass_barriers(other.find_pending(emptier), emptier)) other.trim(0);
    });
  }
  for (int barriers = 0; barriers != kMostBarriers; ++barriers) {
    // Another thread's barrier may have served just now.
    const bool has_waited = pass_barriers(find_pending(emptier), emptier);
    if (has_waited && barriers == 0) count_host_wait();
    if (release_and_attempt(shortage)) return true;
    if (!has_waited || !could_fit(shortage)) break;
  }
  return false;
}

bool Reclaimer::wait_for_drops(const Shortage& shortage) {
  // What was dropped beside a capture stays live until another thread has drained the device.
  if (!is_draining_elsewhere() || !pass_barrier({})) return false;
  const auto end = std::chrono::steady_clock::now() + kLongestDropAwaited;
  poll_until([&] { return !is_draining_elsewhere() || std::chrono::steady_clock::now() > end; });
  return wait_for_frees(shortage);
}

}  // namespace memlane::detail
