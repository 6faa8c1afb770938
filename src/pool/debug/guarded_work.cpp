#include "pool/debug/guarded_work.hpp"

#include <algorithm>

#include <memlane/error.hpp>

#include "device/access.hpp"
#include "sync/custody.hpp"
#include "sync/timeline.hpp"

namespace memlane::detail {
namespace {

bool could_wait_for(Backend& backend, NativeStream stream) noexcept {
  try {
    if (backend.approach(stream, Joining::no) != CaptureStatus::none) return false;
    backend.synchronize(stream);
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

void GuardedWork::add(Backend& backend, const Stream& stream) {
  kept_.reserve(kept_.size() + 2);
  join_capture(backend, stream.native());
  if (!keep(backend, stream)) fence(backend, stream.native());
}

bool GuardedWork::keep(Backend& backend, const Stream& stream) {
  const bool is_default = backend.is_default(stream.native());
  if (!is_default && Access::state(stream) == nullptr) return false;
  const Stream kept = is_default ? Access::device(backend).default_stream() : stream;
  if (std::ranges::count(kept_, kept, &Kept::stream) == 0) kept_.push_back({kept});
  return true;
}

void GuardedWork::join_capture(Backend& backend, NativeStream stream) {
  if (backend.approach(stream, Joining::yes) != CaptureStatus::active) return;
  const auto token = std::make_shared<char>();
  graphs_.push_back(token);
  try {
    backend.retain_in_graph(stream, token);
  } catch (const CaptureError&) {
    // Another thread has just ended the capture.
  }
}

void GuardedWork::fence(Backend& backend, NativeStream stream) {
  drop_passed();
  try {
    if (auto event = try_fence(backend, stream)) {
      if (!event->ready()) fences_.push_back(std::move(event));
      return;
    }
  } catch (const CaptureError&) {
    // Another thread has just begun a capture.
  }
  const auto token = std::make_shared<char>();
  drains_.push_back(token);
  release_after_drain(std::make_unique<Custody>(token), backend);
}

void GuardedWork::fence_kept() noexcept {
  try {
    for (Kept& each : kept_) {
      Backend& backend = *Access::backend(each.stream);
      NativeStream stream = each.stream.native();
      // After the capture an event may serve, and spare the device a drain.
      if (each.is_fenced || backend.capture_status(stream) != CaptureStatus::none) continue;
      fence(backend, stream);
      each.is_fenced = true;
    }
  } catch (...) {
    // The stream is kept for another try.
  }
}

void GuardedWork::drop_passed() noexcept {
  const auto has_expired = [](const auto& token) { return token.expired(); };
  std::erase_if(fences_, [](const auto& event) { return has_passed(*event); });
  std::erase_if(graphs_, has_expired);
  std::erase_if(drains_, has_expired);
}

void GuardedWork::close(Backend& backend, const Stream& last) noexcept {
  try {
    if (last && !keep(backend, last)) fence(backend, last.native());
  } catch (...) {
    is_endless_ = !could_wait_for(backend, last.native()) || is_endless_;
  }
  fence_kept();
  std::erase_if(kept_, [](const Kept& each) { return each.is_fenced; });
}

void GuardedWork::clear() noexcept {
  kept_.clear();
  fences_.clear();
}

bool GuardedWork::is_all_on(const Stream& stream) const noexcept {
  return !is_endless_ && fences_.empty() && graphs_.empty() && drains_.empty() &&
         std::ranges::all_of(kept_, [&](const Kept& each) { return each.stream == stream; });
}

bool GuardedWork::is_over() noexcept {
  fence_kept();
  drop_passed();
  return !is_endless_ && fences_.empty() && graphs_.empty() && drains_.empty() &&
         std::ranges::all_of(kept_, &Kept::is_fenced);
}

}  // namespace memlane::detail
