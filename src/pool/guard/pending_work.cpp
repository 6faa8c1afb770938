#include "pool/guard/pending_work.hpp"

#include <algorithm>

#include <memlane/error.hpp>

#include "device/access.hpp"
#include "pool/timeline.hpp"

namespace memlane::detail {
namespace {

bool could_wait_for(Backend& backend, NativeStream stream) noexcept {
  try {
    backend.synchronize(stream);
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

void PendingWork::add(Backend& backend, const Stream& stream) {
  kept_.reserve(kept_.size() + 2);
  const bool is_captured = backend.capture_status(stream.native()) == CaptureStatus::active;
  if (is_captured) {
    const auto token = std::make_shared<char>();
    graphs_.push_back(token);
    backend.retain_in_graph(stream.native(), token);
  }
  add(backend, stream, is_captured);
}

void PendingWork::add(Backend& backend, const Stream& stream, bool is_captured) {
  const bool is_default = backend.is_default(stream.native());
  if (is_default || Access::state(stream) != nullptr) {
    const Stream kept = is_default ? Access::device(backend).default_stream() : stream;
    if (std::ranges::count(kept_, kept, &Kept::stream) == 0) kept_.push_back({kept});
  } else if (!is_captured) {
    drop_passed_fences();
    is_endless_ = !fence(backend, stream.native()) || is_endless_;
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
  if (backend.capture_status(stream) != CaptureStatus::none) return false;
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
    if (last) add(backend, last, false);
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
