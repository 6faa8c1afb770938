// The pinned memory that staged transfers pass through.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include <memlane/stream.hpp>

#include "device/gpu.hpp"
#include "transfer/operation.hpp"

namespace memlane::detail {

/// Pinned memory with a stream of its own, and the transfers that are in flight on that. Offsets
/// count through a whole operation, and wrap around the memory.
class Ring {
 public:
  Ring(Gpu& gpu, std::size_t bytes);
  ~Ring();
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::byte* slot(std::size_t offset) const noexcept {
    return memory_ + place_of(offset);
  }
  [[nodiscard]] std::size_t bytes_before_wrap(std::size_t offset) const noexcept {
    return size_ - place_of(offset);
  }
  [[nodiscard]] const Stream& stream() const noexcept { return stream_; }

  /// Starts an operation of `bytes` at a multiple of `alignment`, a power of two. The stream is
  /// idle.
  void restart(std::size_t bytes, std::size_t alignment) noexcept;
  [[nodiscard]] std::size_t flights() const noexcept { return launched_ - landed_; }
  [[nodiscard]] bool can_launch() const noexcept { return flights() != flights_.size(); }
  /// What is queued on the stream now moves the bytes up to `end`. Requires `can_launch`.
  void note_launch(std::size_t end);
  /// The end of the last flight that has landed.
  [[nodiscard]] std::size_t poll();

 private:
  struct Flight {
    std::shared_ptr<NativeEvent> event;
    std::size_t end = 0;
  };

  [[nodiscard]] std::size_t place_of(std::size_t offset) const noexcept {
    return (origin_ + offset) & (size_ - 1);
  }

  MemorySource& source_;
  std::size_t size_;
  Stream stream_;
  std::array<Flight, 8> flights_;
  std::byte* memory_ = nullptr;
  std::size_t origin_ = 0;
  std::size_t last_end_ = 0;
  std::size_t launched_ = 0;
  std::size_t landed_ = 0;
  std::size_t arrived_ = 0;
};

struct ReturnRing {
  void operator()(Ring* ring) const noexcept;
};
/// A GPU has two rings, so that both directions of its link can be busy. Each is made when it is
/// first needed, and kept.
using RingLoan = std::unique_ptr<Ring, ReturnRing>;

/// Null if both are in use. Throws `OutOfMemory` if there is no pinned memory for a new one.
[[nodiscard]] RingLoan try_borrow_ring(Gpu& gpu);
/// Waits for one; null if it is told to stop first.
[[nodiscard]] RingLoan borrow_ring(Gpu& gpu, const Progress& progress);

}  // namespace memlane::detail
