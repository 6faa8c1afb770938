#include "pool/guard/pending_work.hpp"

#include <algorithm>

#include <memlane/error.hpp>

#include "device/access.hpp"
#include "pool/timeline.hpp"

namespace memlane::detail {
namespace {

/// An attempt fails only if another thread begins or ends a capture within its few driver calls.
constexpr int kAttemptsBesideCaptures = 64;

bool could_wait_for(Backend& backend, NativeStream stream) noexcept {
  try {
    if (backend.capture_status(stream) != CaptureStatus::none) return false;
    backend.synchronize(stream);
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

void PendingWork::add(Backend& backend, const Stream& stream) {
  kept_.reserve(kept_.size() + 2);
  if (!keep(backend, stream)) return add_bare(backend, stream.native());
  static_cast<void>(join_capture(backend, stream.native()));
}

bool PendingWork::keep(Backend& backend, const Stream& stream) {
  const bool is_default = backend.is_default(stream.native());
  if (!is_default && Access::state(stream) == nullptr) return false;
  const Stream kept = is_default ? Access::device(backend).default_stream() : stream;
  if (std::ranges::count(kept_, kept, &Kept::stream) == 0) kept_.push_back({kept});
  return true;
}

void PendingWork::add_bare(Backend& backend, NativeStream stream) {
  drop_passed_fences();
  for (int attempt = 0; attempt != kAttemptsBesideCaptures; ++attempt) {
    if (fence(backend, stream) || join_capture(backend, stream)) return;
  }
  is_endless_ = true;
}

bool PendingWork::join_capture(Backend& backend, NativeStream stream) {
  if (backend.capture_status(stream) != CaptureStatus::active) return false;
  const auto token = std::make_shared<char>();
  graphs_.push_back(token);
  try {
    backend.retain_in_graph(stream, token);
    return true;
  } catch (const CaptureError&) {
    return false;  // Another thread has just ended the capture.
  }
}

bool PendingWork::fence(Backend& backend, NativeStream stream) {
  if (backend.capture_status(stream) != CaptureStatus::none) return false;
  auto event = backend.create_event();
  try {
    event->record(stream);
  } catch (const CaptureError&) {
    return false;
  }
  // Another thread may have begun a capture meanwhile, and the event would then be the graph's.
  // Asking about it would ruin that capture, or fail if it has ended too.
  if (backend.capture_status(stream) != CaptureStatus::none) return false;
  try {
    if (event->ready()) return true;
  } catch (const DeviceError& error) {
    if (backend.is_fatal(error.code())) throw;
    return false;
  }
  fences_.push_back(std::move(event));
  return true;
}

void PendingWork::fence_kept() noexcept {
  try {
    for (Kept& each : kept_) {
      each.is_fenced = each.is_fenced || fence(*Access::backend(each.stream), each.stream.native());
    }
  } catch (...) {
    // The stream is kept for another try.
  }
}

void PendingWork::drop_passed_fences() noexcept {
  std::erase_if(fences_, [](const auto& event) { return has_passed(*event); });
}

void PendingWork::close(Backend& backend, const Stream& last) noexcept {
  try {
    if (last && !keep(backend, last)) add_bare(backend, last.native());
  } catch (...) {
    is_endless_ = !could_wait_for(backend, last.native()) || is_endless_;
  }
  fence_kept();
  std::erase_if(kept_, [](const Kept& each) { return each.is_fenced; });
}

void PendingWork::clear() noexcept {
  kept_.clear();
  fences_.clear();
}

bool PendingWork::is_all_on(const Stream& stream) const noexcept {
  return !is_endless_ && fences_.empty() && graphs_.empty() &&
         std::ranges::all_of(kept_, [&](const Kept& each) { return each.stream == stream; });
}

bool PendingWork::is_over() noexcept {
  fence_kept();
  drop_passed_fences();
  std::erase_if(graphs_, [](const auto& token) { return token.expired(); });
  return !is_endless_ && fences_.empty() && graphs_.empty() &&
         std::ranges::all_of(kept_, &Kept::is_fenced);
}

}  // namespace memlane::detail
