#include "transfer/ring.hpp"

#include <atomic>

#include "base/backoff.hpp"
#include "device/access.hpp"
#include "transfer/per_gpu.hpp"
#include "transfer/settings.hpp"

namespace memlane::detail {
namespace {

struct Berth {
  std::atomic<bool> on_loan{false};
  std::atomic<Ring*> ring{nullptr};  // Changed only by the borrower.
};
using Berths = std::array<Berth, 2>;

}  // namespace

Ring::Ring(Gpu& gpu, std::size_t bytes)
    : source_(gpu.staging_memory()), size_(bytes), stream_(Access::device(gpu)) {
  for (Flight& flight : flights_) flight.event = gpu.create_event();
  memory_ = reinterpret_cast<std::byte*>(source_.allocate_chunk(bytes));
}

Ring::~Ring() { source_.free_chunk(reinterpret_cast<Address>(memory_), size_); }

// The GPU reaches lines that are still in a core's own cache at half the speed, so each operation
// starts in the part that was used longest ago.
void Ring::restart(std::size_t bytes, std::size_t alignment) noexcept {
  origin_ = (last_end_ + alignment - 1) & ~(alignment - 1);
  last_end_ = place_of(bytes);
  launched_ = landed_ = arrived_ = 0;
}

void Ring::note_launch(std::size_t end) {
  Flight& flight = flights_[launched_ % flights_.size()];
  flight.event->record(stream_.native());
  flight.end = end;
  ++launched_;
}

std::size_t Ring::poll() {
  for (; landed_ != launched_; ++landed_) {
    const Flight& flight = flights_[landed_ % flights_.size()];
    if (!flight.event->ready()) break;
    arrived_ = flight.end;
  }
  return arrived_;
}

void ReturnRing::operator()(Ring* ring) const noexcept {
  for (Berth& berth : state_of<Berths>(gpu_of(ring->stream()))) {
    if (berth.ring == ring) return berth.on_loan.store(false, std::memory_order_release);
  }
}

RingLoan try_borrow_ring(Gpu& gpu) {
  gpu.require_usable("transfer");
  const std::size_t bytes = ring_size();
  for (Berth& berth : state_of<Berths>(gpu)) {
    if (berth.on_loan.exchange(true, std::memory_order_acquire)) continue;
    try {
      if (Ring* ring = berth.ring; ring == nullptr || ring->size() != bytes) {
        delete berth.ring.exchange(nullptr);
        berth.ring = new Ring(gpu, bytes);
      }
    } catch (...) {
      berth.on_loan.store(false, std::memory_order_release);
      throw;
    }
    return RingLoan(berth.ring);
  }
  return nullptr;
}

RingLoan borrow_ring(Gpu& gpu, const Progress& progress) {
  RingLoan loan;
  poll_until([&] { return progress.must_stop() || (loan = try_borrow_ring(gpu)) != nullptr; });
  return loan;
}

}  // namespace memlane::detail
