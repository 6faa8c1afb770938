#include "sync/timeline.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace memlane::detail {

bool has_passed(const NativeEvent& event) noexcept {
  try {
    return event.ready();
  } catch (...) {
    return false;
  }
}

bool try_record(NativeEvent& event, NativeStream stream) {
  Backend& backend = event.backend();
  bool is_outside = false;
  const auto record = [&] {
    event.record(stream);
    // Where the backend has only guessed, the event may have fallen into a capture. It is harmless
    // there, but says nothing, and asking about it would invalidate that capture.
    is_outside = backend.capture_status(stream) == CaptureStatus::none;
  };
  return backend.between_captures(stream, record) && is_outside;
}

void Timeline::follow(Backend* backend, NativeStream owned) noexcept {
  const std::lock_guard guard(lock_);
  if (backend != backend_) spare_events_.clear();
  backend_ = backend;
  owned_ = owned;
}

bool Timeline::let_go(bool is_last_holder) noexcept {
  if (is_last_holder) backend_->note_user(owned_);
  if (!record(owned_)) return false;
  owned_ = nullptr;
  return true;
}

void Timeline::settle() noexcept {
  const std::lock_guard guard(lock_);
  for (Fence& fence : fences_) recycle(fence);
  fences_.clear();
  const std::uint64_t tick = clock_.fetch_add(2) + 2;
  last_fence_.store(tick, std::memory_order_relaxed);
  completed_.store(tick, std::memory_order_release);
}

std::uint64_t Timeline::begin_barrier() noexcept {
  const std::lock_guard guard(lock_);
  return clock_.fetch_add(2) + 2;
}

void Timeline::end_barrier(std::uint64_t tick) noexcept {
  const std::lock_guard guard(lock_);
  if (is_known_over(tick)) return;
  if (!is_covered(tick)) last_fence_.store(tick, std::memory_order_relaxed);
  pass(std::ranges::upper_bound(fences_, tick, {}, &Fence::tick), tick);
}

Stamp Timeline::unfenced_stamp() noexcept {
  const std::lock_guard guard(lock_);
  unfenced_.store(open_tick(), std::memory_order_relaxed);
  return open_stamp();
}

std::optional<std::uint64_t> Timeline::record(NativeStream stream) noexcept {
  if (backend_->is_lost()) return std::nullopt;
  const std::lock_guard guard(lock_);
  try {
    if (fences_.size() == kMostFences) poll();
    if (fences_.size() == kMostFences) thin_out();
    fences_.reserve(kMostFences);
    spare_events_.reserve(kMostFences);
    if (spare_events_.empty()) spare_events_.push_back(backend_->create_event());

    // The clock moves first: whoever read the old open tick had queued their work before that.
    const std::uint64_t tick = clock_.load(std::memory_order_relaxed) + 2;
    clock_.store(tick);
    if (!try_record(*spare_events_.back(), stream)) return std::nullopt;
    fences_.push_back({tick, std::move(spare_events_.back())});
    spare_events_.pop_back();
    last_fence_.store(tick, std::memory_order_relaxed);
    events_recorded_.store(events_recorded() + 1, std::memory_order_relaxed);
    return tick;
  } catch (...) {
    return std::nullopt;
  }
}

std::uint64_t Timeline::latest_tick(bool prompt) noexcept {
  if (owned_ == nullptr) {
    return std::max(last_fence_.load(std::memory_order_relaxed),
                    unfenced_.load(std::memory_order_relaxed));
  }
  // An event on the legacy stream also holds up every blocking stream, so it is put off.
  const bool is_legacy = backend_->type() != DeviceType::cpu && backend_->is_default(owned_);
  const auto fence = prompt && !is_legacy ? record(owned_) : std::nullopt;
  return fence ? *fence : open_tick();
}

bool Timeline::is_over(std::uint64_t tick, std::uint64_t round) noexcept {
  if (is_known_over(tick)) return true;
  const bool fenced = !is_covered(tick) && owned_ != nullptr &&
                      std::exchange(fenced_in_round_, round) != round && record(owned_);
  if (std::exchange(polled_in_round_, round) != round || fenced) {
    const std::lock_guard guard(lock_);
    poll();
  }
  return is_known_over(tick);
}

Timeline::Fence Timeline::lend_fence(std::uint64_t tick) noexcept {
  const std::lock_guard guard(lock_);
  const auto fence = std::partition_point(fences_.begin(), fences_.end(),
                                          [&](const Fence& each) { return each.tick < tick; });
  if (is_known_over(tick) || fence == fences_.end()) return {};
  fence->lent = true;
  return *fence;
}

void Timeline::poll() noexcept {
  if (fences_.empty() || backend_->is_lost()) return;
  // Most often the stream has passed every fence or none.
  const auto is_past = [](const Fence& fence) { return has_passed(*fence.event); };
  auto pending = fences_.end();
  if (!is_past(fences_.back())) {
    if (fences_.size() == 1 || !is_past(fences_.front())) return;
    pending = std::partition_point(fences_.begin() + 1, fences_.end() - 1, is_past);
  }
  pass(pending, (pending - 1)->tick);
}

void Timeline::pass(std::vector<Fence>::iterator pending, std::uint64_t tick) noexcept {
  completed_.store(tick, std::memory_order_release);
  std::for_each(fences_.begin(), pending, [&](Fence& fence) { recycle(fence); });
  fences_.erase(fences_.begin(), pending);
}

void Timeline::thin_out() noexcept {
  // Each dropped fence is covered by the one after it.
  for (std::size_t kept = 0; kept < kMostFences / 2; ++kept) {
    recycle(fences_[2 * kept]);
    fences_[kept] = std::move(fences_[2 * kept + 1]);
  }
  fences_.resize(kMostFences / 2);
}

void Timeline::recycle(Fence& fence) noexcept {
  if (!fence.lent && spare_events_.size() < spare_events_.capacity()) {
    spare_events_.push_back(std::move(fence.event));
  }
}

}  // namespace memlane::detail
