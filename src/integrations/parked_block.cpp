#include "integrations/parked_block.hpp"

#include "base/message.hpp"
#include "pool/paused_addresses.hpp"
#include "pool/transfer_calls.hpp"
#include "residency/queued_copy.hpp"

namespace memlane::detail::framework {

bool ParkedBlock::start_move(const Stream& copier) {
  PoolCore& core = allocator_.core;
  const AddressRange range{block_.address, block_.address + bytes()};
  bool may_move = false;
  core.state.with_block(block_.address, [&](const Block& block) {
    origin_ = block.origin;
    // A stream that was recorded on it may use it again, and count on that record.
    may_move = !block.uses && !is_gone();
  });
  if (!may_move || !can_borrow(allocator_.pool.device(), block_.stream)) return false;
  const Stream& own = origin_.owner->exclusive_stream;
  next_ = core.allocator.try_allocate(is_on_host_ ? Side::device : Side::host, bytes(), own, kGrain,
                                      origin_);
  if (next_ == nullptr) return false;

  bool is_queued = false;
  try {
    // A new block may have its own stream's work pending.
    copier.wait(Stream::borrow(allocator_.pool.device(), block_.stream).record());
    const TransferCall call;  // A pause either shows below, or waits for this copy.
    // Another thread may drop the buffer. Its pages then go after a barrier that begins later than
    // its free, and so later than this lock.
    const PoolLock lock(core.state);
    is_queued = !is_gone() && !is_paused(range) && !must_stay(range);
    if (is_queued) {
      queue_copy(core.state.backend, reinterpret_cast<Address>(next_), range.begin, bytes(),
                 copier.native());
      arrival_ = copier.record();
    }
  } catch (...) {
    cancel_move();
    throw;
  }
  if (!is_queued) cancel_move();
  return is_queued;
}

void ParkedBlock::finish_move() {
  arrival_.value().synchronize();
  PoolCore& core = allocator_.core;
  void* next = core.debug.recorder().record(bytes(), origin_.owner->exclusive_stream, kGrain,
                                            origin_, [&] { return next_; });
  block_.address = reinterpret_cast<Address>(next);
  next_ = nullptr;
  arrival_.reset();
  if (is_on_host_) core.state.heaps.spill->fetched_bytes += bytes();
  is_on_host_ = !is_on_host_;
  allocator_.tally.add(block_);
  buffer_->move_to(block_);
}

void ParkedBlock::cancel_move() noexcept {
  PoolCore& core = allocator_.core;
  if (next_ == nullptr || core.state.backend.is_lost()) return;
  try {
    // With no event, nothing else tells whether a copy was queued.
    arrival_ ? arrival_->synchronize() : core.state.backend.drain();
    core.deallocator.deallocate_exclusive(next_, *origin_.owner);
  } catch (...) {
    report_current_exception("dropping the copy of an activation, whose room stays taken");
  }
  next_ = nullptr;
  arrival_.reset();
}

}  // namespace memlane::detail::framework
