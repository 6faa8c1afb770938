#include "base/ordered_chunks.hpp"

#include <algorithm>
#include <new>
#include <thread>

namespace memlane::detail {

OrderedChunks::OrderedChunks(std::size_t total, std::size_t piece_bytes, const Piece& piece,
                             std::size_t threads)
    : total_(total),
      piece_bytes_(piece_bytes),
      pieces_(total / piece_bytes + (total % piece_bytes != 0 ? 1 : 0)),
      piece_(piece) {
  if (pieces_ <= 1) return;
  try {
    if (threads == 0) threads = copy_threads();
    crew_.emplace(static_cast<Job&>(*this), std::min(pieces_, threads) - 1);
  } catch (const std::bad_alloc&) {
    // This thread does it all. Work on a stream would have no one to tell of a failure.
  }
}

void OrderedChunks::allow(std::size_t end) noexcept {
  const std::size_t pieces =
      std::min(end >= total_ ? pieces_ : end / piece_bytes_, done_pieces_ + kWindow);
  if (pieces != allowed_.load(std::memory_order_relaxed)) {
    allowed_.store(pieces, std::memory_order_release);
  }
}

bool OrderedChunks::step() noexcept {
  std::size_t index = next_.load(std::memory_order_relaxed);
  do {
    if (index >= allowed_.load(std::memory_order_acquire)) return false;
  } while (!next_.compare_exchange_weak(index, index + 1, std::memory_order_relaxed));

  const std::size_t offset = index * piece_bytes_;
  try {
    piece_(offset, std::min(piece_bytes_, total_ - offset));
    finished_[index % kWindow].store(index + 1, std::memory_order_release);
  } catch (...) {
    next_.fetch_or(kHalted, std::memory_order_relaxed);
    if (!failed_.exchange(true)) failure_ = std::current_exception();
  }
  return true;
}

std::size_t OrderedChunks::done() {
  if (failed_.load(std::memory_order_relaxed)) {
    halt();
    std::rethrow_exception(failure_);
  }
  while (finished_[done_pieces_ % kWindow].load(std::memory_order_acquire) == done_pieces_ + 1) {
    ++done_pieces_;
  }
  return done_pieces_ == pieces_ ? total_ : done_pieces_ * piece_bytes_;
}

void OrderedChunks::halt() noexcept {
  next_.fetch_or(kHalted, std::memory_order_relaxed);
  crew_.reset();
}

bool OrderedChunks::help(Backoff& backoff) noexcept {
  if (step()) {
    backoff.reset();
    return true;
  }
  if (next_.load(std::memory_order_relaxed) >= pieces_) return false;
  if (helpers_nap_.load(std::memory_order_relaxed)) {
    std::this_thread::sleep_for(kNap);
  } else {
    backoff.pause();
  }
  return true;
}

void in_parallel(std::size_t total, std::size_t piece_bytes, const OrderedChunks::Piece& piece) {
  OrderedChunks(total, piece_bytes, piece).run([](std::size_t /*done*/) { return true; });
}

}  // namespace memlane::detail
