#include "pool/lanes.hpp"

#include <algorithm>
#include <utility>

namespace memlane::detail {
namespace {

/// The pool never learns that a bare stream was destroyed. Past this many, idle ones give up their
/// lanes; a live stream that loses its lane just gets another.
constexpr std::size_t kBareLanesKept = 64;
/// Lanes looked at for reuse before a new one is made, which keeps that constant time.
constexpr std::size_t kReclaimProbes = 4;

}  // namespace

Lanes::Lanes(Backend& backend)
    : host_(&lanes_.emplace_back(0)), unfenced_(&lanes_.emplace_back(1)) {
  unfenced_->timeline.follow(&backend, nullptr);
}

std::uint64_t Lanes::handle_key(NativeStream stream) noexcept {
  // Threads share the per-thread handle, but not the address of a thread-local.
  static constinit thread_local char this_thread = 0;
  const void* identity = stream;
  if (stream == handle_of(DefaultStream::per_thread)) identity = &this_thread;
  return reinterpret_cast<Address>(identity) << 1 | 1;
}

Lane* Lanes::recall_pinned(std::uint64_t key) const noexcept {
  Lane* lane = recall(key);
  if (lane == nullptr) return nullptr;
  // `reclaim_one` clears the key and then reads the pins, so one of the two sees the other.
  lane->pins.fetch_add(1);
  if (lane->key.load() == key) return lane;
  lane->pins.fetch_sub(1);
  return nullptr;
}

Lane& Lanes::open_kept(Backend& backend, NativeStream stream, StreamState& state,
                       const std::weak_ptr<StreamObserver>& observer) {
  if (Lane* known = find(key_of(state))) return *known;
  Lane& lane = prepare_unused();
  state.add_observer(observer);
  bind(key_of(state), &backend, state.is_exclusive() ? nullptr : stream);
  lane.keeper = state.keeper();
  return lane;
}

Lane& Lanes::open_bare(Backend& backend, NativeStream stream, std::uint64_t key) {
  Lane* lane = find(key);
  if (lane == nullptr) {
    backend.check_stream(stream);
    lane = &prepare_unused();
    bind(key, &backend, nullptr);
    bare_.push_back(lane);
  }
  lane->pins.fetch_add(1);
  return *lane;
}

Lane& Lanes::open_captured() {
  Lane& lane = prepare_unused();
  bind(0, nullptr, nullptr);
  return lane;
}

Lane& Lanes::park(Backend& backend, NativeStream stream) {
  Parked& parked = parked_[handle_key(stream)];
  if (parked.lane == nullptr) parked.lane = &open_captured();
  parked.lane->timeline.follow(&backend, nullptr);
  parked.is_waiting = true;
  has_parked_.store(true, std::memory_order_relaxed);
  return *parked.lane;
}

void Lanes::unpark(NativeStream stream) noexcept {
  const auto found = parked_.find(handle_key(stream));
  if (found == parked_.end() || !found->second.is_waiting) return;
  // The lane stays the handle's, as a call that has just parked may not have read its clock yet.
  found->second.is_waiting = !found->second.lane->timeline.record(stream);
  has_parked_.store(std::ranges::any_of(parked_, [](auto& each) { return each.second.is_waiting; }),
                    std::memory_order_relaxed);
}

Lane* Lanes::close(std::uint64_t serial) noexcept {
  const auto found = by_key_.find(kept_key(serial));
  if (found == by_key_.end()) return nullptr;
  Lane* lane = found->second;
  by_key_.erase(found);
  lane->key.store(0);
  closing_.push_back(lane);
  return lane;
}

void Lanes::release_closed(Discards& discards, const Lane* just_closed) noexcept {
  if (closing_.empty()) return;
  try {
    discards.reserve(discards.size() + closing_.size());
  } catch (const std::bad_alloc&) {
    return;
  }
  std::erase_if(closing_, [&](Lane* lane) {
    const int own_references = lane == just_closed ? 2 : 1;  // Its state still has one.
    if (!lane->timeline.let_go(lane->keeper.use_count() <= own_references)) return false;
    discards.push_back(std::move(lane->keeper));
    draining_.push_back(lane);
    return true;
  });
}

void Lanes::close_captured(Lane& lane) noexcept {
  lane.timeline.settle();
  unused_.push_back(&lane);
}

Lane* Lanes::find(std::uint64_t key) noexcept {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  recent_[place_of(key)].store(found->second, std::memory_order_release);
  return found->second;
}

Lane& Lanes::prepare_unused() {
  if (unused_.empty()) reclaim_one();
  if (unused_.empty()) {
    for (auto* list : {&bare_, &closing_, &draining_, &unused_}) {
      if (list->capacity() < lanes_.size()) list->reserve(2 * lanes_.size());
    }
    unused_.push_back(&lanes_.emplace_back(lanes_.size()));
  }
  return *unused_.back();
}

void Lanes::bind(std::uint64_t key, Backend* backend, NativeStream kept) {
  Lane& lane = *unused_.back();
  if (key != 0) by_key_.emplace(key, &lane);
  unused_.pop_back();
  lane.waited.clear();
  lane.timeline.follow(backend, kept);
  lane.key.store(key);
  if (key != 0) recent_[place_of(key)].store(&lane, std::memory_order_release);
}

bool Lanes::has_settled(Lane& lane) noexcept {
  if (!lane.timeline.is_over(lane.timeline.latest_tick(false), next_round())) return false;
  lane.timeline.settle();
  return true;
}

void Lanes::reclaim_one() {
  const auto reclaim_from = [&](std::vector<Lane*>& list, auto is_reusable) {
    for (std::size_t probes = std::min(kReclaimProbes, list.size()); probes > 0; --probes) {
      Lane*& lane = list[cursor_++ % list.size()];
      if (!is_reusable(*lane)) continue;
      unused_.push_back(std::exchange(lane, list.back()));
      list.pop_back();
      return true;
    }
    return false;
  };
  if (reclaim_from(draining_, [&](Lane& lane) { return has_settled(lane); })) return;
  if (bare_.size() < kBareLanesKept) return;
  reclaim_from(bare_, [&](Lane& lane) {
    const std::uint64_t key = lane.key.exchange(0);
    if (lane.pins.load() == 0 && has_settled(lane)) return by_key_.erase(key) == 1;
    lane.key.store(key);
    return false;
  });
}

}  // namespace memlane::detail
