#include "transfer/copy.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include <memlane/error.hpp>

#include "transfer/host_work.hpp"
#include "transfer/link_sharing.hpp"
#include "transfer/overlap.hpp"
#include "transfer/per_gpu.hpp"
#include "transfer/side_stream.hpp"
#include "transfer/staging.hpp"

namespace memlane::detail {
namespace {

/// The driver's downloads are much faster than its uploads; it takes several threads to beat them.
constexpr std::size_t kSmallestStagedDownload = 512 * kKiB;
/// These empty a ring as fast as the link fills it. More would hold so much of it in their caches
/// that the GPU's writes slow down.
constexpr std::size_t kDownloadThreads = 8;
/// The GPU reads pinned memory next, and is slow to reach it in a core's cache.
constexpr std::size_t kSmallestStreamedToPinned = 64 * kKiB;

std::size_t upload_sparing_cores(Gpu& gpu, Ring& ring, Staging work, const Progress& progress) {
  using Clock = LinkSharing::Clock;
  auto& sharing = state_of<LinkSharing>(gpu);
  const Clock::time_point start = Clock::now();
  const bool alone = sharing.one_thread_suffices(work.size, start);
  Clock::duration link_wait{0};
  if (alone) work.threads = 1;
  work.link_wait = &link_wait;
  const std::size_t done = stage(ring, work, progress);
  const Clock::time_point end = Clock::now();
  sharing.note({done, end - start, link_wait, !alone}, end);
  return done;
}

}  // namespace

ContiguousCopy::ContiguousCopy(const Endpoint& to, const Endpoint& from, std::size_t bytes)
    : Operation(bytes), to_(to), from_(from), overlapping_(to.overlaps(from, bytes)) {
  // The driver has no memmove, so the host takes every overlap that it can reach.
  if (!overlapping_ || to.residence == Residence::device) gpu_ = gpu_between(to, from);
  route_ = choose_route();
  if (overlapping_) {
    step_ = kIndivisible;
  } else if (to.residence == from.residence && to.gpu == from.gpu) {
    step_ = kDeviceStep;
  }
}

Route ContiguousCopy::choose_route() const {
  if (gpu_ == nullptr) return Route::host;
  gpu_->require_usable("transfer");
  if (to_.is_locked() && from_.is_locked()) return overlapping_ ? Route::scratch : Route::queued;
  const bool upload = to_.is_locked();
  if ((upload ? from_ : to_).residence == Residence::partly_pinned) return Route::host;
  const bool ring_wins = upload ? size_ >= kSmallestStagedCopy
                                : size_ >= kSmallestStagedDownload && copy_threads() > 1;
  return ring_wins && !gpu_->reaches_pageable_memory() ? Route::staged : Route::blocking;
}

bool ContiguousCopy::fits(const Backend& backend) const noexcept {
  return &backend == gpu_ || (from_.residence == Residence::device && &backend == from_.gpu);
}

void ContiguousCopy::queue(const Stream& stream, std::size_t offset, std::size_t bytes) const {
  if (overlapping_) return queue_move_within_gpu(to_, from_, bytes, stream);
  gpu_of(stream).copy(to_.location(offset), from_.location(offset), bytes, stream.native());
}

void ContiguousCopy::run_on(const Stream& stream) {
  if (to_.is_locked() && from_.is_locked()) return Operation::run_on(stream);
  try {
    from_.is_locked() ? Operation::run_on(stream) : upload_on(stream);
  } catch (const DeviceError&) {
    Endpoint& host = from_.is_locked() ? to_ : from_;
    host = Locator().locate(host.pointer, size_);
    if (host.residence != Residence::partly_pinned) throw;
    route_ = Route::host;
    gpu_of(stream).synchronize(stream.native());
    run({});
  }
}

// The driver reads a small source at the call, and work on the stream may yet write it. Waiting
// for an idle stream first would add a quarter to the time. So a snapshot is sent, and the copy is
// repeated in the rare case that the source has changed by the end.
void ContiguousCopy::upload_on(const Stream& stream) {
  Gpu& gpu = gpu_of(stream);
  if (size_ >= kSmallestStagedCopy || gpu.has_host_calls()) {
    gpu.synchronize(stream.native());
  } else {
    const std::vector<std::byte> snapshot(from_.pointer, from_.pointer + size_);
    queue_and_wait(gpu, stream, [&](const Stream& same) {
      gpu.copy(to_.location(), {snapshot.data()}, size_, same.native());
    });
    if (std::memcmp(snapshot.data(), from_.pointer, size_) == 0) return;
  }
  Operation::run_on(stream);
}

std::size_t ContiguousCopy::run(const Progress& progress) {
  if (gpu_ != nullptr) {
    return route_ >= Route::staged ? run_staged(progress) : Operation::run(progress);
  }
  if (overlapping_) {
    std::memmove(to_.pointer, from_.pointer, size_);
    return size_;
  }
  const Stores stores =
      to_.is_locked() && size_ >= kSmallestStreamedToPinned ? Stores::streaming : stores_for(size_);
  return run_on_host(size_, progress, [&](std::size_t offset, std::size_t bytes) {
    copy_bytes(to_.pointer + offset, from_.pointer + offset, bytes, stores);
  });
}

std::size_t ContiguousCopy::run_staged(const Progress& progress) {
  const bool upload = to_.is_on_gpu();
  const Direction direction = upload ? Direction::upload : Direction::download;
  const StagingStores stores(direction, size_);
  const auto host_side = [&](std::size_t offset, std::byte* slot, std::size_t bytes) {
    if (upload) return copy_bytes(slot, from_.pointer + offset, bytes, stores.at(offset));
    copy_bytes(to_.pointer + offset, slot, bytes, stores.at(offset));
  };
  Staging work{direction, size_, std::ref(host_side),
               contiguous_gpu_side(direction, upload ? to_ : from_),
               upload ? 0 : std::min(kDownloadThreads, copy_threads())};
  if (route_ == Route::host) return stage(*gpu_, work, progress);

  // The driver's own route is never worse than waiting behind two others, or than failing.
  RingLoan ring;
  try {
    ring = try_borrow_ring(*gpu_);
  } catch (const OutOfMemory&) {
    return Operation::run(progress);
  }
  if (!ring) return Operation::run(progress);
  if (!upload || chosen_copy_threads()) return stage(*ring, work, progress);
  return upload_sparing_cores(*gpu_, *ring, std::move(work), progress);
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): it misses the destructors of `work`

}  // namespace memlane::detail
