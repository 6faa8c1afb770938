// Moves a sequence of bytes through a ring: the thread pool fills or empties it while the GPU does
// the opposite. Only the calling thread talks to the driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/backoff.hpp"
#include "base/thread_pool.hpp"
#include "device/cpu/stores.hpp"
#include "transfer/endpoint.hpp"
#include "transfer/operation.hpp"
#include "transfer/ring.hpp"

namespace memlane::detail {

enum class Direction : std::uint8_t { upload, download };

/// A flight holds its part of the ring from launch to landing, and the thread pool needs the rest.
inline constexpr std::size_t kFlightsPerRing = 4;

/// Both functions move `bytes` from `offset` of the sequence, between their side and `slot`.
struct Staging {
  using HostSide = std::function<void(std::size_t offset, std::byte* slot, std::size_t bytes)>;
  using GpuSide =
      std::function<void(std::size_t offset, std::byte* slot, std::size_t bytes, const Stream&)>;

  Direction direction;
  std::size_t size;
  /// Called on several threads at once.
  HostSide host_side;
  /// Queues its work on the stream.
  GpuSide gpu_side;
  /// For these two, zero means the usual. A piece is a power of two, and may be cut to fit the
  /// ring.
  std::size_t threads = 0;
  std::size_t piece = 0;
  /// Whether an upload's host side writes some bytes to their destination itself. One that is
  /// stopped then sends all that the host has begun, so that what is written stays a prefix.
  bool host_side_writes = false;
  /// Whether an upload's host side waits for a disk. The caller then leaves it to the helpers, and
  /// keeps the ring turning.
  bool host_side_waits = false;
  /// Whether helpers sleep while an upload's ring is full.
  bool helpers_nap = false;
  /// If not null, it gains the time in which an upload's caller could only wait for the link.
  Backoff::Clock::duration* link_wait = nullptr;
};

/// The GPU's side for one contiguous range.
[[nodiscard]] Staging::GpuSide contiguous_gpu_side(Direction direction, const Endpoint& place);

/// Which stores the host's side should use, along a sequence of `size` bytes.
class StagingStores {
 public:
  StagingStores(Direction direction, std::size_t size);

  [[nodiscard]] Stores at(std::size_t offset) const noexcept {
    return offset >= cached_begin_ && offset < cached_end_ ? Stores::cached : at_the_ends_;
  }

 private:
  std::size_t cached_begin_ = 0;
  std::size_t cached_end_ = 0;
  Stores at_the_ends_ = Stores::streaming;
};

/// As `Operation::run`.
std::size_t stage(Ring& ring, const Staging& work, const Progress& progress);
/// The same, after waiting for a ring.
std::size_t stage(Gpu& gpu, const Staging& work, const Progress& progress);

}  // namespace memlane::detail
