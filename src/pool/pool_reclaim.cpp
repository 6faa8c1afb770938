// The pool's own steps in its `ReclaimChain`, and the barrier that two of them use.
#include <chrono>
#include <thread>
#include <utility>

#include "device/at_scope_end.hpp"
#include "device/backoff.hpp"
#include "device/cpu/work_queue.hpp"
#include "device/custody.hpp"
#include "device/profiler_range.hpp"
#include "pool/pool_core.hpp"
#include "pool/registry.hpp"
#include "pool/transfer_calls.hpp"

namespace memlane::detail {
namespace {

using Outcome = ReclaimChain::Outcome;

constexpr std::chrono::microseconds kPollInterval{50};
/// Other threads can take what a barrier has freed, and free it again, before the request's turn.
constexpr int kMostBarriers = 32;
/// Bounded, since a drop may be waiting for the capture that the request is made in.
constexpr std::chrono::milliseconds kLongestDropAwaited{500};

Outcome outcome_of(bool is_served) noexcept { return is_served ? Outcome::served : Outcome::go_on; }

}  // namespace

void PoolCore::add_reclaim_steps() {
  using Rank = ReclaimChain::Rank;
  const auto add = [&](Rank rank, ReclaimChain::Step step) {
    own_steps_.push_back(reclaim_chain_.add(rank, std::move(step)));
  };
  add(Rank::quarantine, [this](Shortage& shortage) {
    return outcome_of(sentry_ && sentry_->drain(true) != 0 && shortage.attempt());
  });
  add(Rank::withheld, [this](Shortage& shortage) {
    const bool is_withheld = [&] {
      const Guard guard(*this);
      return stock_.withheld != 0;
    }();
    return outcome_of(is_withheld && wait_for_device(shortage));
  });
  add(Rank::callback, [this](Shortage& shortage) { return ask_callback(shortage); });
  add(Rank::pending_frees, [this](Shortage& shortage) {
    return outcome_of(could_fit(shortage) && wait_for_frees(shortage));
  });
  add(Rank::barrier, [this](Shortage& shortage) { return outcome_of(wait_for_device(shortage)); });
  add(Rank::barrier, [this](Shortage& shortage) {
    // What was dropped beside a capture stays live until another thread has drained the device.
    if (!is_draining_elsewhere() || !pass_barrier()) return Outcome::go_on;
    const auto end = std::chrono::steady_clock::now() + kLongestDropAwaited;
    poll_until([&] { return !is_draining_elsewhere() || std::chrono::steady_clock::now() > end; });
    return outcome_of(release_and_attempt(shortage) || wait_for_frees(shortage));
  });
}

bool PoolCore::could_fit(const Shortage& shortage) {
  if (shortage.is_live) return true;
  const Guard guard(*this);
  const std::size_t wanted = count().live_bytes + shortage.bytes;
  return !stock_.limit || wanted - std::min(wanted, stock_.unreserved()) <= *stock_.limit;
}

Outcome PoolCore::ask_callback(Shortage& shortage) {
  // A request that fails inside a callback fails for good, or the two would recurse.
  static constinit thread_local bool in_callback = false;
  std::shared_ptr<const OutOfMemoryCallback> callback;
  // A pause waits for transfers, so one must not wait for a callback that may be pausing.
  if (shortage.may_call_back && !in_callback && !TransferCall::is_on_this_thread()) {
    const Guard guard(*this);
    callback = callback_;
  }
  if (!callback) return Outcome::go_on;
  const std::size_t live_before = stats().live_bytes;
  const bool has_freed = [&] {
    in_callback = true;
    const AtScopeEnd leave([] { in_callback = false; });
    return (*callback)(shortage.bytes);
  }();
  // A callback that says it freed something, and did not, is not asked again.
  shortage.may_call_back = has_freed && stats().live_bytes < live_before;
  if (has_freed && sentry_) sentry_->drain(true);
  if (has_freed && shortage.attempt()) return Outcome::served;
  return shortage.may_call_back ? Outcome::go_round : Outcome::go_on;
}

bool PoolCore::release_and_attempt(const Shortage& shortage) {
  if (shortage.attempt()) return true;
  trim(0, false);
  // The device lacks what another thread has taken off the books, and is still giving back.
  poll_until([&] { return discarding_.load() == 0; });
  return shortage.attempt();
}

bool PoolCore::is_device_full(std::size_t bytes) {
  const Guard guard(*this);
  return !stock_.limit || stock_.ledger.available() < bytes;
}

bool PoolCore::wait_for_frees(const Shortage& shortage) {
  const ProfilerRange range("wait for memory", shortage.bytes);
  Events pending = find_pending().events;
  if (is_device_full(shortage.bytes)) {
    for_each_pool_beside(*this, [](PoolCore& other) { other.trim(0); });
  }
  // Polling, unlike waiting for one event, goes on as soon as any stream has freed enough.
  for (bool counted = false;;) {
    if (release_and_attempt(shortage)) return true;
    if (pending.empty()) return false;
    if (!std::exchange(counted, true)) {
      const Guard guard(*this);
      ++host_waits_;
    }
    while (std::erase_if(pending, [](const auto& event) { return event->ready(); }) == 0) {
      std::this_thread::sleep_for(kPollInterval);
    }
  }
}

bool PoolCore::wait_for_device(const Shortage& shortage) {
  if (!could_fit(shortage)) return false;
  if (is_device_full(shortage.bytes)) {
    for_each_pool_beside(*this, [](PoolCore& other) {
      if (other.find_pending().needs_barrier && other.pass_barrier()) other.trim(0);
    });
  }
  for (int barriers = 0; barriers != kMostBarriers; ++barriers) {
    // Another thread's barrier may have served just now.
    const bool has_waited = find_pending().needs_barrier && pass_barrier();
    if (has_waited && barriers == 0) {
      const Guard guard(*this);
      ++host_waits_;
    }
    if (release_and_attempt(shortage)) return true;
    if (!has_waited || !could_fit(shortage)) break;
  }
  return false;
}

Barrier PoolCore::begin_barrier(Barrier::Graphs graphs) {
  Barrier barrier;
  const Guard guard(*this, "synchronize");
  barrier.begin(lanes_, backend_, graphs);
  return barrier;
}

void PoolCore::end_barrier(const Barrier& barrier) noexcept {
  const Guard guard(*this);
  barrier.end(stock_);
}

bool PoolCore::pass_barrier(Barrier::Graphs graphs) {
  if (WorkQueue::on_a_worker()) return false;  // The device may be waiting for this very work.
  const Barrier barrier = begin_barrier(graphs);
  backend_.drain();
  end_barrier(barrier);
  return true;
}

std::size_t PoolCore::release_all() {
  std::size_t bytes = trim(0);
  const bool has_more = [&] {
    const Guard guard(*this);
    return stock_.could_release_after_barrier();
  }();
  if (has_more && pass_barrier()) bytes += trim(0);
  return bytes;
}

}  // namespace memlane::detail
