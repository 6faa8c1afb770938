#include "residency/evictor.hpp"

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <utility>

#include "base/at_scope_end.hpp"
#include "base/message.hpp"
#include "base/profiler_range.hpp"
#include "pool/paused_addresses.hpp"
#include "residency/finish_devices.hpp"
#include "residency/quiet_threads.hpp"

namespace memlane::detail {
namespace {

/// Each eviction waits for the device, so it frees this share of the ceiling beyond the need.
constexpr std::size_t kCeilingPerSpareByte = 128;
/// A review moves no less than this share.
constexpr std::size_t kCeilingPerReviewedByte = 48;
/// Blocks come back only to room beyond this share, so that they do not come and go by turns.
constexpr std::size_t kCeilingPerKeptByte = 16;
/// A buffer above this share would need too large a ring, and is evicted late.
constexpr std::size_t kCeilingPerStreamedByte = 16;
/// Libraries load their kernels and make their handles outside the pool, at any time.
constexpr std::size_t kMostHeadroom = 1024 * kMiB;
constexpr std::size_t kCapacityPerHeadroom = 16;
/// Other threads can take the room that is made.
constexpr int kMostEvictionRounds = 8;
/// Getting host memory takes as long as some thirty fetches of it.
constexpr std::uint32_t kIdlePeriods = 8;
constexpr std::uint32_t kPatiencePerMistake = 4;
constexpr std::uint32_t kMostPatience = 4096;
/// A review that has given up comes later the next time, and so can afford to wait longer.
constexpr std::chrono::milliseconds kWaitPerPatience{250};
constexpr std::chrono::milliseconds kLongestWaitForReview{16000};
constexpr std::chrono::milliseconds kLongestWaitForQuiet{2000};
/// So that a thread that never sleeps costs only a small share of the time.
constexpr std::chrono::seconds kRestAfterNoise{20};

std::size_t resident_sum(const std::vector<Candidate>& blocks) noexcept {
  return std::transform_reduce(blocks.begin(), blocks.end(), std::size_t{0}, std::plus(),
                               std::mem_fn(&Candidate::resident));
}

/// Whether it is one of memlane's own, and no one has its address.
bool is_unheld(const TrackedBuffer* buffer) noexcept {
  return buffer != nullptr && !buffer->watch && buffer->holds == 0 && !buffer->is_fixed;
}

}  // namespace

bool Evictor::is_frameworks_block(const Block& block) const noexcept {
  return framework_ != nullptr && block.origin.owner != nullptr &&
         block.origin.owner->framework == framework_;
}

bool Evictor::is_in_main_heap(const Block& block) const noexcept {
  bool is_there = false;
  pool_.heaps.main.for_each_heap(
      [&](const Heap& heap) { is_there = is_there || &heap == block.region->heap; });
  return is_there;
}

void Evictor::set_framework(const Framework* framework, HoldThreads hold_threads) {
  framework_ = framework;
  hold_threads_ = std::move(hold_threads);
}

void Evictor::expect_state(bool is_expected) {
  before_state_.reset();
  if (!is_expected) return;
  std::set<Address> blocks;
  const PoolLock lock(pool_);
  pool_.large_blocks.for_each([&](const Block& block) { blocks.insert(block.address); });
  before_state_ = std::move(blocks);
}

std::size_t Evictor::find_ceiling(const Framework* framework) {
  const MemoryAccount& account = pool_.heaps.account;
  const std::size_t available = account.available();
  const PoolLock lock(pool_);
  if (account.traits.bounded) {
    const std::size_t headroom =
        std::min(kMostHeadroom, account.traits.capacity / kCapacityPerHeadroom);
    spill_.ceiling = less(account.reserved + available, headroom);
  }
  return pool_.limit_for(framework).value_or(account.reserved + available);
}

std::vector<Candidate> Evictor::find_candidates(std::size_t ceiling) {
  TrackedBuffers& buffers = streamer_.buffers;
  std::vector<Candidate> candidates;
  const PoolLock lock(pool_);
  pool_.large_blocks.for_each([&](const Block& block) {
    const AddressRange range{block.address, block.end()};
    const TrackedBuffer* buffer = buffers.first_within(range);
    const bool is_frameworks = is_frameworks_block(block);
    if (!is_frameworks && !is_unheld(buffer)) return;
    if (!is_in_main_heap(block) || is_paused(range) || must_stay(range)) return;
    if (!has_own_pages(block) || streamer_.buffers.has_escaped(range)) return;

    const AddressRange away = spill_.on_host(range);
    if (away.begin == away.end && kept_.contains(block.address)) return;
    // Until a step has repeated, most of what has never been used are weights too.
    Role role = buffer != nullptr        ? buffer->role
                : buffers.has_repeated() ? Role::unknown
                                         : Role::frozen;
    if (buffer == nullptr && before_state_ && !before_state_->contains(block.address)) {
      role = Role::state;
    }
    const AddressRange used = buffer != nullptr ? buffer->range : range;
    if (role == Role::frozen && used.end - used.begin > ceiling / kCeilingPerStreamedByte) {
      role = Role::unknown;
    }
    if (buffer != nullptr && buffer->role != Role::state && buffer->idle_periods >= kIdlePeriods) {
      role = Role::idle;
    }
    // Blocks are mostly made in the order of their use.
    const bool has_order = buffers.has_repeated() && role == Role::frozen && buffer != nullptr &&
                           buffer->first_use != 0;
    candidates.push_back({.address = block.address,
                          .role = role,
                          .order = has_order ? buffer->first_use : block.address,
                          .resident = block.size - (away.end - away.begin),
                          .evicted = away.end - away.begin,
                          .bytes_per_use = used.end - used.begin,
                          .is_frameworks = is_frameworks});
  });
  // The first block that a model makes is mostly its embedding, which needs no ring at all.
  if (!buffers.has_repeated() && !candidates.empty()) {
    std::ranges::min_element(candidates, {}, &Candidate::address)->bytes_per_use = 0;
  }
  mark_outsized(candidates);
  return candidates;
}

bool Evictor::make_room(const Shortage& shortage) {
  if (pool_.heaps.backing != Backing::pages || core_.guarded) return false;
  const ProfilerRange range("evict", shortage.bytes);
  was_short_ = true;
  if (std::exchange(has_restored_, false)) {
    lose_patience();
  }
  for (int round = 0; round != kMostEvictionRounds; ++round) {
    // The earlier steps leave idle memory alone when that cannot be enough.
    static_cast<void>(find_ceiling(shortage.framework));
    core_.reclaimer.pass_barrier({.framework = shortage.framework, .takes_from_others = true});
    if (core_.reclaimer.release_and_attempt(shortage)) return true;

    const std::size_t ceiling = find_ceiling(shortage.framework);
    std::size_t lacking = 0;
    std::size_t host_room = 0;
    {
      const PoolLock lock(pool_);
      spill_.trim(pool_.heaps.begin_search());
      host_room = spill_.room();
      lacking = less(pool_.heaps.account.reserved + shortage.bytes, ceiling);
    }
    std::unique_lock lock(streaming_);
    std::vector<Candidate> candidates = find_candidates(ceiling);
    lock.unlock();
    std::erase_if(candidates, [&](const Candidate& each) { return each.resident > host_room; });
    if (std::min(resident_sum(candidates), host_room) < std::max<std::size_t>(lacking, 1)) break;
    const std::size_t bytes = lacking + ceiling / kCeilingPerSpareByte + 1;
    const auto evict = [&](const Candidate& each) { return mover_.evict(each.address); };
    if (move_all(choose_evictions(std::move(candidates), bytes), evict) == 0) break;
    if (shortage.attempt()) return true;
  }
  return false;
}

std::size_t Evictor::move_all(const std::vector<Candidate>& blocks,
                              const std::function<std::size_t(const Candidate&)>& move) {
  if (blocks.empty()) return 0;
  const bool needs_hold = std::ranges::any_of(blocks, &Candidate::is_frameworks);
  const std::shared_ptr<const void> hold = needs_hold ? hold_framework() : nullptr;
  // The work that is awaited may end a use, so the lock is free meanwhile.
  std::unique_lock lock(streaming_);
  streamer_.is_suspended = true;
  for (const Candidate& block : blocks) {
    if (TrackedBuffer* own = streamer_.buffers.at(block.address)) own->is_quiet = is_unheld(own);
  }
  const AtScopeEnd resume([&] {
    if (!lock) lock.lock();
    streamer_.is_suspended = false;
  });
  lock.unlock();
  finish_devices(pool_, core_.reclaimer);
  lock.lock();
  std::size_t bytes = 0;
  for (const Candidate& block : blocks) {
    TrackedBuffer* own = block.is_frameworks ? nullptr : streamer_.buffers.at(block.address);
    if (block.is_frameworks ? hold == nullptr : own == nullptr || !own->is_quiet) continue;
    AddressRange range = own != nullptr ? own->range : AddressRange{};
    if (block.is_frameworks) {
      const PoolLock pool_lock(pool_);
      const Block* live = pool_.large_blocks.find(block.address).block;
      if (live == nullptr || !is_frameworks_block(*live) || !is_in_main_heap(*live)) continue;
      range = {live->address, live->end()};
      if (streamer_.buffers.has_escaped(range)) continue;
    }
    // No one reports the writes to a resident block.
    streamer_.forget_copies(range);
    bytes += move(block);
    if (own == nullptr) continue;
    streamer_.ring.drop(range);
    own->last_use = {};
    own->may_fetch_ahead = true;
  }
  return bytes;
}

std::shared_ptr<const void> Evictor::hold_framework() {
  if (std::chrono::steady_clock::now() < next_hold_) return nullptr;
  // Some of that work may need the threads that are about to be held.
  finish_devices(pool_, core_.reclaimer);
  std::shared_ptr<const void> hold = hold_threads_();
  bool is_quiet = hold && wait_for_quiet_threads(kLongestWaitForQuiet);
  if (is_quiet) {
    // A thread may have been asleep only until the device was done.
    finish_devices(pool_, core_.reclaimer);
    is_quiet = wait_for_quiet_threads(kLongestWaitForQuiet);
  }
  if (is_quiet) return hold;
  if (std::exchange(next_hold_, std::chrono::steady_clock::now() + kRestAfterNoise) ==
      std::chrono::steady_clock::time_point()) {
    std::fputs(
        "memlane: another thread could not be held, so no tensor could leave the device. "
        "Until one can, new tensors spill instead, which is slower.\n",
        stderr);
  }
  return nullptr;
}

std::size_t Evictor::take_recent_peak() {
  const PoolLock lock(pool_);
  const std::size_t large = pool_.live.large();
  std::size_t bytes = std::max(large, std::exchange(spill_.recent_peak, large));
  bytes += less(pool_.live.estimate(), large);
  pool_.large_blocks.for_each(
      [&](const Block& block) { bytes += less(block.size, block.requested); });
  return less(bytes, pool_.heaps.unreserved());
}

bool Evictor::has_graphs() const {
  const PoolLock lock(pool_);
  return std::ranges::any_of(pool_.contexts.all(),
                             [](StreamContext& context) { return context.has_graphs(); });
}

void Evictor::review() {
  if (pool_.heaps.backing != Backing::pages || core_.guarded) return;
  const std::size_t peak = take_recent_peak();
  if (std::exchange(was_short_, false)) return;  // The peak is of a pool that was still changing.
  report();
  if (has_graphs()) return;
  const std::size_t ceiling = find_ceiling(framework_);
  const std::size_t room = less(ceiling - ceiling / kCeilingPerKeptByte, peak);
  if (room > ceiling / kCeilingPerReviewedByte) {
    restore(room, ceiling);
  } else {
    exchange(ceiling);
  }
}

void Evictor::restore(std::size_t bytes, std::size_t ceiling) {
  std::unique_lock lock(streaming_);
  std::vector<Candidate> candidates = find_candidates(ceiling);
  const std::size_t ring_bytes = streamer_.ring.bytes();
  lock.unlock();
  // The dearest role comes back first, and what stays away stays evenly spread.
  for (Candidate& each : candidates) {
    std::swap(each.resident, each.evicted);
    each.role = static_cast<Role>(static_cast<int>(Role::unknown) - static_cast<int>(each.role));
  }
  // The ring goes once the last block is back.
  if (resident_sum(candidates) <= bytes + ring_bytes) bytes += ring_bytes;
  std::vector<Candidate> chosen = choose_evictions(std::move(candidates), bytes);
  if (!chosen.empty() && resident_sum(chosen) > bytes) chosen.pop_back();
  if (chosen.empty() || !may_move_for_review()) return;
  core_.reclaimer.release_all(kFromAllFrameworks);
  const auto bring_back = [&](const Candidate& each) {
    // A capture may have begun before the other threads were held.
    return has_graphs() ? std::size_t{0} : mover_.restore(each.address, ceiling);
  };
  if (move_all(chosen, bring_back) != 0) {
    has_restored_ = true;
  } else {
    lose_patience();
  }
}

void Evictor::exchange(std::size_t ceiling) {
  std::unique_lock lock(streaming_);
  std::vector<Candidate> candidates = find_candidates(ceiling);
  lock.unlock();
  // An optimizer's state is known as such only after its first step, when weights may have gone.
  for (const Role cheap : {Role::idle, Role::state}) {
    std::size_t dear = 0;
    std::vector<Candidate> leaving;
    for (const Candidate& each : candidates) {
      if (each.role == cheap) {
        leaving.push_back(each);
      } else if (cheap == Role::idle || each.role == Role::trained) {
        dear += each.evicted;
      }
    }
    const std::size_t kept = ceiling / kCeilingPerKeptByte;
    if (dear < kept || resident_sum(leaving) < 2 * kept) continue;
    if (!may_move_for_review()) return;
    move_all(choose_evictions(std::move(leaving), dear + kept),
             [&](const Candidate& each) { return mover_.evict(each.address); });
    return;
  }
}

bool Evictor::may_move_for_review() {
  const std::chrono::milliseconds longest = kWaitPerPatience * patience_.load();
  if (devices_finish_within(pool_, std::min(longest, kLongestWaitForReview))) return true;
  lose_patience();
  return false;
}

void Evictor::lose_patience() noexcept {
  patience_ = std::min(kPatiencePerMistake * patience_, kMostPatience);
}

void Evictor::report() {
  const std::size_t bytes = core_.reports.stats().spilled_bytes;
  if (framework_ == nullptr || bytes == 0 || mover_.link_rate() == 0 ||
      std::exchange(has_reported_, true)) {
    return;
  }
  constexpr double kMillisecondsPerSecond = 1000;
  std::fprintf(stderr,
               "memlane: %s do not fit on %s, and stream from the host. A step that uses them once "
               "takes at least %.0f ms.\n",
               round_bytes(bytes).c_str(), pool_.describe().c_str(),
               static_cast<double>(bytes) / mover_.link_rate() * kMillisecondsPerSecond);
}

}  // namespace memlane::detail
