#include "transfer/scatter.hpp"

#include <algorithm>
#include <utility>

#include "transfer/settings.hpp"

namespace memlane::detail {
namespace {

/// The link pauses for a few microseconds between two copies, and for longer between a copy and a
/// kernel. So a flight goes all one way: by DMA, which is the faster, if it has no more parts than
/// the end of one range, a small one and the start of the next, or if its parts are long.
constexpr std::size_t kMostCopiesPerFlight = 3;
constexpr std::size_t kShortestMeanCopy = kMiB;
/// A launch gives every segment as many blocks as its largest needs.
constexpr std::size_t kLargestScattered = 256 * kKiB;
/// A relay takes half a ring's size of the GPU's memory, which pays only for a long upload.
constexpr std::size_t kFewestRelayedLaps = 4;
constexpr std::size_t kLargestRelayedRing = 128 * kMiB;
/// DMA is at its best from here. A flight starts at a multiple.
constexpr std::size_t kRelayAlignment = 4 * kKiB;

}  // namespace

Scatter::Scatter(Gpu& gpu, Direction direction, std::size_t total)
    : gpu_(gpu), kernels_(kernels_of(gpu)), uploads_(direction == Direction::upload) {
  const std::size_t ring = ring_size();
  if (uploads_ && ring <= kLargestRelayedRing && total >= kFewestRelayedLaps * ring) {
    relay_bytes_ = ring / kFlightsPerRing;
  }
}

// Neighbours are not joined: the driver refuses a copy that spans two allocations.
void Scatter::add(const Endpoint& place, std::byte* slot, std::size_t bytes) {
  parts_.push_back({place, slot, bytes});
}

void Scatter::queue(const Stream& stream) {
  std::size_t bytes = 0;
  for (const Part& part : parts_) bytes += part.bytes;
  const bool by_kernel = kernels_ != nullptr && parts_.size() > kMostCopiesPerFlight &&
                         bytes < parts_.size() * kShortestMeanCopy;
  for (const Part& part : parts_) {
    if (by_kernel && part.place.is_reached_by_kernels_of(&gpu_)) {
      add_segments(part);
      continue;
    }
    Location to = part.place.location();
    Location from{part.slot};
    if (!uploads_) std::swap(to, from);
    gpu_.copy(to, from, part.bytes, stream.native());
  }
  if (!segments_.empty()) launch(stream);
  parts_.clear();
  segments_.clear();
}

void Scatter::launch(const Stream& stream) {
  if (relay_bytes_ == 0) return kernels_->copy_segments(segments_, stream.native());
  const Address begin = segments_.front().from / kRelayAlignment * kRelayAlignment;
  const std::size_t span = segments_.back().from + segments_.back().bytes - begin;
  std::size_t wanted = 0;
  for (const Segment& segment : segments_) wanted += segment.bytes;
  const bool is_dense = wanted >= span / 2;
  if (is_dense && !relay_) relay_.emplace(gpu_, relay_bytes_);
  if (!is_dense || !relay_->holds(span)) return kernels_->copy_segments(segments_, stream.native());

  const Address landed = relay_->bring(reinterpret_cast<const std::byte*>(begin), span, stream);
  for (Segment& segment : segments_) segment.from += landed - begin;
  kernels_->copy_segments(segments_, stream.native());
  relay_->pass_on(stream);
}

void Scatter::add_segments(const Part& part) {
  for (std::size_t at = 0; at < part.bytes; at += kLargestScattered) {
    Segment next{part.place.address() + at, reinterpret_cast<Address>(part.slot + at),
                 std::min(kLargestScattered, part.bytes - at)};
    if (!uploads_) std::swap(next.to, next.from);
    segments_.push_back(next);
  }
}

}  // namespace memlane::detail
