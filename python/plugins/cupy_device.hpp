// CuPy's share of one device's pools.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <memory>

#include <memlane/detail/framework.hpp>
#include <memlane/pool.hpp>

#include "cupy_calls.hpp"

namespace memlane::plugins {

class CupyDevice;

/// CuPy's own pool aligns and rounds to this, and textures rely on it.
inline constexpr std::size_t kCupyUnit = detail::framework::kGrain;

struct CupyBlock {
  CupyDevice* device = nullptr;
  MemoryKind kind = MemoryKind::device;
  void* pointer = nullptr;
  std::size_t bytes = 0;
  // Of a pinned block: those that were current when it was allocated.
  nb::object stream = {};
  std::shared_ptr<const void> context = {};
};

/// Every call needs the GIL, which guards all of this. The collector may free a block wherever
/// Python code runs or the GIL is dropped, so no state is half-changed at those points.
class CupyDevice {
 public:
  /// `pool` has the device's own memory, and `index` is CuPy's number for the device.
  /// `owns_handle(stream)` says whether holding that object keeps its handle valid.
  CupyDevice(const Pool& pool, int index, CupyCurrent current, nb::object owns_handle);
  CupyDevice(const CupyDevice&) = delete;
  CupyDevice& operator=(const CupyDevice&) = delete;

  /// Rounded as CuPy does, unless a guard should see the true end.
  [[nodiscard]] std::size_t size_for(std::size_t requested) const noexcept {
    return is_guarded_ ? requested : (requested + kCupyUnit - 1) / kCupyUnit * kCupyUnit;
  }
  /// Null if memory runs out, even after collecting garbage. `bytes` comes from `size_for`.
  [[nodiscard]] std::unique_ptr<CupyBlock> allocate(std::size_t bytes, MemoryKind kind);
  void free(std::unique_ptr<CupyBlock> block) noexcept;
  /// This thread is about to begin a capture on the stream, and then has begun it.
  void expect_capture(nb::handle stream) { allocator_.expect_capture(describe(stream).handle); }
  void join_capture(nb::handle stream);

  /// Returns the pool's idle memory to the device, and waits for the device if that frees some.
  void release(MemoryKind kind);

  /// The device memory that CuPy's arrays hold, and what more they could have without growth.
  [[nodiscard]] std::size_t used_bytes() const noexcept { return used_bytes_; }
  [[nodiscard]] std::size_t free_bytes() const;
  /// Bounds `used_bytes`, unless it is zero.
  [[nodiscard]] std::size_t limit() const noexcept { return limit_; }
  void set_limit(std::size_t limit) noexcept { limit_ = limit; }

 private:
  using StreamRef = detail::framework::StreamRef;

  [[nodiscard]] Pool pinned_pool() const { return device_.pool(MemoryKind::pinned); }
  [[nodiscard]] StreamRef describe(nb::handle stream);
  /// The null stream, if Python or this thread is shutting down.
  [[nodiscard]] StreamRef stream_at_free();
  [[nodiscard]] bool try_allocate(CupyBlock& block);

  Device device_;
  detail::framework::Allocator allocator_;
  bool is_guarded_ = allocator_.pool().guard() != GuardMode::off;
  int index_;
  CupyCurrent current_;
  nb::object owns_handle_;
  nb::object latest_object_;  // The last stream that was described, and its description.
  StreamRef latest_;
  std::size_t used_bytes_ = 0;
  std::size_t limit_ = 0;
};

}  // namespace memlane::plugins
