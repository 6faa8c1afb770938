// Host work in pieces that several threads take in order, so that what is done is a prefix.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <optional>

#include "base/backoff.hpp"
#include "base/thread_pool.hpp"

namespace memlane::detail {

/// Only the thread that made it calls its members; the thread pool's threads take pieces by
/// themselves.
class OrderedChunks final : private Job {
 public:
  using Piece = std::function<void(std::size_t offset, std::size_t bytes)>;

  /// The most pieces that can be allowed beyond those that are done.
  static constexpr std::size_t kWindow = 256;
  /// With the timer's slack, a fifth of the time that the link takes to empty a ring.
  static constexpr std::chrono::microseconds kNap{50};

  /// `piece` outlives this. No piece starts before it is allowed. `threads` includes this one,
  /// and zero means `copy_threads`.
  OrderedChunks(std::size_t total, std::size_t piece_bytes, const Piece& piece,
                std::size_t threads = 0);
  ~OrderedChunks() { halt(); }

  /// Lets the pieces start that end at or before `end`, which never falls.
  void allow(std::size_t end) noexcept;
  /// From now on, a helper that has run ahead sleeps instead of spinning.
  void let_helpers_nap() noexcept { helpers_nap_.store(true, std::memory_order_relaxed); }
  [[nodiscard]] bool has_helpers() const noexcept { return crew_ && crew_->has_helpers(); }
  /// Does one piece on this thread; false if none may start.
  bool step() noexcept;
  /// The length of the finished prefix. Throws what a piece threw, once none is running.
  [[nodiscard]] std::size_t done();
  /// Starts no more pieces and waits for those that run. `done` is then all that was ever started.
  void halt() noexcept;

  /// Allows everything, and works until all is done or `go_on(done)` is false. Gives `done`.
  template <typename GoOn>
  std::size_t run(GoOn go_on) {
    Backoff backoff;
    for (std::size_t bytes = 0; bytes != total_ && go_on(bytes); bytes = done()) {
      allow(total_);
      if (step()) {
        backoff.reset();
      } else {
        backoff.pause();
      }
    }
    halt();
    return done();
  }

 private:
  static constexpr std::size_t kCacheLine = 64;
  /// In `next_`, above every index.
  static constexpr std::size_t kHalted = std::size_t{1} << 63;

  bool help(Backoff& backoff) noexcept override;

  std::size_t total_;
  std::size_t piece_bytes_;
  std::size_t pieces_;
  const Piece& piece_;
  std::atomic<bool> helpers_nap_{false};
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;  // Written by whoever sets `failed_`.
  std::optional<Crew> crew_;
  alignas(kCacheLine) std::atomic<std::size_t> next_{0};
  std::atomic<std::size_t> allowed_{0};
  alignas(kCacheLine) std::size_t done_pieces_ = 0;
  /// One more than the index of the piece that last finished in each place.
  std::array<std::atomic<std::size_t>, kWindow> finished_{};
};

/// Calls `piece(offset, bytes)` for consecutive pieces of `total`, on this thread and on the
/// thread pool's, and returns when all have ended. Throws the first exception that a piece threw.
void in_parallel(std::size_t total, std::size_t piece_bytes, const OrderedChunks::Piece& piece);

}  // namespace memlane::detail
