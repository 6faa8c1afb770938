#include "transfer/staging.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "base/backoff.hpp"
#include "base/ordered_chunks.hpp"
#include "transfer/host_work.hpp"
#include "transfer/settings.hpp"
#include "transfer/side_stream.hpp"

namespace memlane::detail {
namespace {

/// Nothing overlaps the first or the last flight, so each is a small share of the whole.
constexpr std::size_t kFewestFlights = 8;
/// A smaller flight costs the caller more to launch than to fill.
constexpr std::size_t kSmallestFlight = 128 * kKiB;
/// From these sizes, the pause between two flights hardly shows.
constexpr std::size_t kAmpleUpload = 2 * kMiB;
constexpr std::size_t kAmpleDownload = 4 * kMiB;
/// One flight on the link and one behind it keep it busy.
constexpr std::size_t kBusyLink = 2;
/// A smaller ring would run dry during a nap.
constexpr std::size_t kSmallestNappingRing = 16 * kMiB;

// Streaming stores are faster for each thread, but send every byte through main memory twice more.
// A long upload has threads enough to fill the link without them, and a ring so large that its
// lines have passed on to the shared cache by the time that the GPU reads them.
constexpr std::size_t kSmallestCachedUpload = 128 * kMiB;
constexpr std::size_t kSmallestCachedRing = 32 * kMiB;
constexpr std::size_t kFewestCachedThreads = 10;
/// Nothing comes after the end to push it out of the cores' own caches.
constexpr std::size_t kStreamedTail = 16 * kMiB;
/// Demoting does that for less. It also serves at the start, until the thread pool is ahead of the
/// link.
constexpr std::size_t kDemotedHead = 16 * kMiB;
constexpr std::size_t kDemotedTail = 32 * kMiB;

class Pipeline {
 public:
  Pipeline(Ring& ring, const Staging& work, const Progress& progress)
      : ring_(ring),
        work_(work),
        progress_(progress),
        largest_flight_(ring.size() / kFlightsPerRing),
        piece_(std::clamp(work.piece != 0 ? work.piece : piece_size(work.size),
                          ring.size() / OrderedChunks::kWindow, largest_flight_)),
        chunks_(work.size, piece_, host_piece_, work.threads) {}

  std::size_t upload() {
    const std::size_t least = flight_size(kAmpleUpload);
    ring_.restart(work_.size, piece_);
    chunks_.allow(ring_.size());
    if (work_.helpers_nap && ring_.size() >= kSmallestNappingRing) chunks_.let_helpers_nap();
    for (std::size_t arrived = 0, end = work_.size; queued_ != end;) {
      if (progress_.must_stop()) {
        chunks_.halt();
        end = work_.host_side_writes ? chunks_.done() : queued_;
        if (queued_ == end) break;
      }
      chunks_.allow(arrived + ring_.size());
      const std::size_t ready = chunks_.done();
      const std::size_t room =
          std::min({largest_flight_, ring_.bytes_before_wrap(queued_), end - queued_});
      const std::size_t bytes = std::min(ready - queued_, room);
      // While the link has work, what is ready gathers into fewer and larger flights.
      const bool due = bytes == room || (bytes >= least && ring_.flights() < kBusyLink);
      if (due && ring_.can_launch()) {
        launch(bytes);
      } else {
        work_or_pause();
      }
      progress_.report(arrived = ring_.poll());
    }
    return queued_;
  }

  std::size_t download() {
    const std::size_t flight = flight_size(kAmpleDownload);
    ring_.restart(work_.size, flight);
    for (std::size_t done = 0; done != work_.size && !progress_.must_stop();) {
      const std::size_t bytes = std::min(flight, work_.size - queued_);
      const bool due = bytes != 0 && queued_ + bytes <= done + ring_.size() && ring_.can_launch();
      if (due) launch(bytes);
      chunks_.allow(ring_.poll());
      if (!due) work_or_pause();
      progress_.report(done = chunks_.done());
    }
    chunks_.halt();
    return chunks_.done();
  }

 private:
  /// A power of two, and a whole number of pieces.
  [[nodiscard]] std::size_t flight_size(std::size_t enough) const noexcept {
    const std::size_t wanted =
        std::clamp(std::bit_floor(work_.size / kFewestFlights), kSmallestFlight, enough);
    return std::clamp(wanted, piece_, largest_flight_);
  }

  void launch(std::size_t bytes) {
    work_.gpu_side(queued_, ring_.slot(queued_), bytes, ring_.stream());
    ring_.note_launch(queued_ += bytes);
    backoff_.reset();
  }

  void work_or_pause() noexcept {
    if (work_.host_side_waits && chunks_.has_helpers()) {
      std::this_thread::sleep_for(OrderedChunks::kNap);
    } else if (chunks_.step()) {
      backoff_.reset();
    } else if (work_.link_wait != nullptr && ring_.flights() >= kBusyLink) {
      const auto start = Backoff::Clock::now();
      backoff_.pause();
      *work_.link_wait += Backoff::Clock::now() - start;
    } else {
      backoff_.pause();
    }
  }

  Ring& ring_;
  const Staging& work_;
  const Progress& progress_;
  std::size_t largest_flight_;
  std::size_t piece_;
  std::size_t queued_ = 0;
  Backoff backoff_;
  const OrderedChunks::Piece host_piece_ = [this](std::size_t offset, std::size_t bytes) {
    work_.host_side(offset, ring_.slot(offset), bytes);
  };
  OrderedChunks chunks_;  // Last, so that its threads have left before the rest is destroyed.
};

}  // namespace

Staging::GpuSide contiguous_gpu_side(Direction direction, const Endpoint& place) {
  return [=](std::size_t offset, std::byte* slot, std::size_t bytes, const Stream& stream) {
    Location to = place.location(offset);
    Location from{slot};
    if (direction == Direction::download) std::swap(to, from);
    gpu_of(stream).copy(to, from, bytes, stream.native());
  };
}

StagingStores::StagingStores(Direction direction, std::size_t size) {
  if (direction != Direction::upload || size < kSmallestCachedUpload ||
      ring_size() < kSmallestCachedRing || copy_threads() < kFewestCachedThreads) {
    return;
  }
  if (can_demote()) {
    cached_begin_ = kDemotedHead;
    cached_end_ = size - kDemotedTail;
    at_the_ends_ = Stores::demoted;
  } else {
    cached_end_ = size - kStreamedTail;
  }
}

std::size_t stage(Ring& ring, const Staging& work, const Progress& progress) {
  std::size_t done = 0;
  Backoff::Clock::time_point all_queued;
  queue_and_wait(gpu_of(ring.stream()), ring.stream(), [&](const Stream& /*stream*/) {
    Pipeline pipeline(ring, work, progress);
    done = work.direction == Direction::upload ? pipeline.upload() : pipeline.download();
    if (work.link_wait != nullptr) all_queued = Backoff::Clock::now();
  });
  if (work.link_wait != nullptr) *work.link_wait += Backoff::Clock::now() - all_queued;
  progress.report(done);
  return done;
}

std::size_t stage(Gpu& gpu, const Staging& work, const Progress& progress) {
  const RingLoan ring = borrow_ring(gpu, progress);
  return ring ? stage(*ring, work, progress) : 0;
}

}  // namespace memlane::detail
