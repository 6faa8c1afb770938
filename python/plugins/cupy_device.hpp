// CuPy's share of one device's pools.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include <memlane/detail/framework.hpp>
#include <memlane/pool.hpp>

#include "cupy_calls.hpp"
#include "cupy_streams.hpp"

namespace memlane::plugins {

class CupyDevice;

/// CuPy's own pool aligns and rounds to this, and textures rely on it.
inline constexpr std::size_t kCupyUnit = detail::framework::kGrain;

struct CupyBlock {
  CupyDevice* device = nullptr;
  MemoryKind kind = MemoryKind::device;
  void* pointer = nullptr;
  std::size_t bytes = 0;
  std::shared_ptr<const CupyStream> stream;  ///< Current when it was allocated.
  std::uint64_t thread = 0;                  ///< The thread of a per-thread stream, else zero.
};

/// Every call needs the GIL, which guards all of this. The collector may free a block wherever
/// Python code runs or the GIL is dropped, so no state is half-changed at those points.
class CupyDevice {
 public:
  /// `index` is CuPy's number for the device. `synchronize()` waits for the whole device, or
  /// returns false if it may not. For `owns_handle`, see `CupyStreams`.
  CupyDevice(const Device& device, int index, CupyCurrent current, nb::object owns_handle,
             nb::object synchronize);
  CupyDevice(const CupyDevice&) = delete;
  CupyDevice& operator=(const CupyDevice&) = delete;

  /// Rounded as CuPy does, unless a guard should see the true end.
  [[nodiscard]] std::size_t size_for(std::size_t requested) const noexcept {
    return is_guarded_ ? requested : (requested + kCupyUnit - 1) / kCupyUnit * kCupyUnit;
  }
  /// Null if memory runs out, even after collecting garbage. `bytes` comes from `size_for`.
  [[nodiscard]] std::unique_ptr<CupyBlock> allocate(std::size_t bytes, MemoryKind kind);
  void free(std::unique_ptr<CupyBlock> block) noexcept;

  /// Waits for CuPy's streams, then returns the pool's idle memory to the device.
  void release(MemoryKind kind);

  /// The device memory that CuPy's arrays hold.
  [[nodiscard]] std::size_t used_bytes() const noexcept { return used_bytes_; }
  /// Bounds `used_bytes`, unless it is zero.
  [[nodiscard]] std::size_t limit() const noexcept { return limit_; }
  void set_limit(std::size_t limit) noexcept { limit_ = limit; }

 private:
  using Blocks = std::vector<std::unique_ptr<CupyBlock>>;

  [[nodiscard]] Pool pool(MemoryKind kind) const;
  [[nodiscard]] const std::shared_ptr<const CupyStream>& current_stream();
  [[nodiscard]] bool try_allocate(CupyBlock& block);
  void record_current_stream(const CupyBlock& block);
  void free_parked_beside(const CupyBlock& block);
  void free_all_parked();

  Device device_;
  Pool pool_;
  bool is_guarded_ = pool_.guard() != GuardMode::off;
  int index_;
  CupyCurrent current_;
  nb::object synchronize_;
  CupyStreams streams_;
  /// Freed blocks whose stream could not be touched then, by its handle and thread. They wait for
  /// the next allocation on it, or for the whole device.
  std::map<std::pair<NativeStream, std::uint64_t>, Blocks> parked_;
  std::size_t used_bytes_ = 0;
  std::size_t limit_ = 0;
};

}  // namespace memlane::plugins
