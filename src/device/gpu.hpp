// What transfers need from a GPU, beyond what every device offers.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

#include "device/backend.hpp"
#include "device/kernel_arguments.hpp"
#include "device/stream_state.hpp"

namespace memlane::detail {

class PageExchange;

/// Whether the pinned memory that pools get is shared with forked children, as the driver's own is.
/// It then has no huge pages, and is slower to get.
inline constinit std::atomic<bool> children_share_pinned{false};

/// One end of a copy.
struct Location {
  const void* pointer = nullptr;
  /// The GPU whose own memory this is; null for host, pinned and managed memory.
  const Backend* gpu = nullptr;
};

/// The library's kernels. They reach their GPU's own memory, pinned memory and managed memory, and
/// touch no byte outside the ranges given. Arguments travel by value, so every call can be
/// captured and none blocks. Sizes are not zero.
class Kernels {
 public:
  /// Any number of segments, each of at most `kLargestSegment` bytes, in no set order.
  virtual void copy_segments(std::span<const Segment> segments, NativeStream stream) const = 0;
  virtual void fill(const PatternFill& fill, NativeStream stream) const = 0;
  virtual void copy_strided(const StridedCopy& copy, NativeStream stream) const = 0;

  static constexpr std::size_t kLargestSegment = std::size_t{4} << 20;
  static constexpr std::size_t kSegmentsPerLaunch = 4096 / sizeof(Segment);

 protected:
  ~Kernels() = default;
};

/// Every backend of `DeviceType::cuda` is one.
class Gpu : public Backend {
 public:
  explicit Gpu(int index) noexcept : Backend(DeviceType::cuda, index) {}

  /// Null for the CPU.
  [[nodiscard]] static Gpu* of(Backend& backend) noexcept {
    return backend.type() == DeviceType::cuda ? static_cast<Gpu*>(&backend) : nullptr;
  }

  /// Queues a copy between ranges that do not overlap. Pageable memory may block the host, and may
  /// be read at the call, ahead of the work on the stream.
  virtual void copy(Location to, Location from, std::size_t bytes, NativeStream stream) = 0;
  /// Queues a fill of memory that the device can reach.
  virtual void fill(void* pointer, std::byte value, std::size_t bytes, NativeStream stream) = 0;
  /// Null if the build has none, or the driver could not load them. They are loaded with the
  /// context, because loading waits for the whole device.
  [[nodiscard]] virtual const Kernels* kernels() = 0;

  /// Whether the library has used its context.
  [[nodiscard]] virtual bool is_in_use() const noexcept = 0;
  /// Whether this backend's events cannot be recorded on the stream: it is of a context that the
  /// program has created, or is a default one while another context is current.
  [[nodiscard]] virtual bool is_foreign(NativeStream stream) const = 0;
  /// An exclusive state for naming such a stream to a pool, which then records nothing on it.
  [[nodiscard]] std::shared_ptr<StreamState> foreign_state() {
    const auto make = [&] { return new StreamState(*this, StreamState::Exclusive{}); };
    return {std::shared_ptr<void>(), &foreign_state_.get(make)};
  }
  /// Makes `stream` wait for a foreign one. False, with nothing done, if that may be capturing.
  [[nodiscard]] virtual bool follow_foreign(NativeStream stream, NativeStream foreign) = 0;
  /// Lets another GPU's kernels reach this one's pages, those mapped later too. False if the
  /// two are not connected.
  virtual bool open_pages_to(int peer) = 0;
  [[nodiscard]] virtual PageExchange& page_exchange() noexcept = 0;

  /// Pinned memory that no program ever sees, and so no forked child needs.
  [[nodiscard]] virtual MemorySource& staging_memory() noexcept = 0;

  /// Whether a function given to `enqueue`, on any stream, has yet to run.
  [[nodiscard]] virtual bool has_host_calls() const noexcept = 0;
  /// Whether the driver copies pageable memory at full speed, so that staging it wins nothing.
  [[nodiscard]] virtual bool reaches_pageable_memory() const = 0;
  /// Pins mapped host memory for every GPU, at its own address. Read-only memory is pinned for
  /// reading. Throws `std::invalid_argument` if part of it is pinned already.
  virtual void pin(const void* pointer, std::size_t bytes) = 0;
  /// Waits for all work on the device.
  virtual void unpin(const void* pointer) noexcept = 0;

 protected:
  ~Gpu() = default;

 private:
  Immortal<StreamState> foreign_state_;
};

}  // namespace memlane::detail
