// Where one end of a transfer lives, which decides how its bytes can move.
#pragma once

#include <cstddef>
#include <cstdint>

#include <memlane/device.hpp>

#include "device/gpu.hpp"
#include "device/gpus.hpp"

namespace memlane::detail {

enum class Residence : std::uint8_t {
  pageable,
  /// It starts in pinned memory and runs past its end, so the driver refuses it.
  partly_pinned,
  pinned,
  managed,
  device,
};

[[nodiscard]] inline bool overlaps(Address first, std::size_t first_bytes, Address second,
                                   std::size_t second_bytes) noexcept {
  return first < second + second_bytes && second < first + first_bytes;
}

struct Endpoint {
  std::byte* pointer = nullptr;
  /// The GPU that owns or allocated it, if any.
  Gpu* gpu = nullptr;
  Residence residence = Residence::pageable;
  /// Whether the kernels of some GPU see it at this address.
  bool is_mapped = false;

  /// A buffer's memory, or with the defaults a caller's host pointer. The driver is not asked.
  [[nodiscard]] static Endpoint of(const void* pointer, const Device& device = Device::cpu(),
                                   MemoryKind kind = MemoryKind::host) noexcept;

  [[nodiscard]] Endpoint at(std::size_t offset) const noexcept {
    return {pointer + offset, gpu, residence, is_mapped};
  }
  [[nodiscard]] Address address() const noexcept { return reinterpret_cast<Address>(pointer); }
  [[nodiscard]] Location location(std::size_t offset = 0) const noexcept {
    return {pointer + offset, residence == Residence::device ? gpu : nullptr};
  }

  [[nodiscard]] bool overlaps(const Endpoint& other, std::size_t bytes) const noexcept {
    return detail::overlaps(address(), bytes, other.address(), bytes);
  }

  /// Managed memory counts, so that its pages stay on the GPU; pinned memory is closer to the host.
  [[nodiscard]] bool is_on_gpu() const noexcept { return residence >= Residence::managed; }
  /// Whether the driver copies it without the host's help.
  [[nodiscard]] bool is_locked() const noexcept { return residence >= Residence::pinned; }
  [[nodiscard]] bool is_reached_by_kernels_of(const Gpu* runner) const noexcept {
    return is_mapped && (residence != Residence::device || gpu == runner);
  }
};

/// The GPU that should move bytes between two places, or null if the host should.
[[nodiscard]] Gpu* gpu_between(const Endpoint& to, const Endpoint& from) noexcept;

/// Asks the driver where memory lives, and remembers the last answer: the pointers of a batch
/// mostly come from a few allocations.
class Locator {
 public:
  /// The range is not empty, and would pass `require_range`. Throws `std::out_of_range` if it
  /// leaves a GPU's memory.
  [[nodiscard]] Endpoint locate(const void* pointer, std::size_t bytes);

  /// Memory that is called pageable may have been pinned since. That matters only if the other end
  /// is on a GPU, so the CPU's own copies never load the driver.
  void refine(Endpoint& place, const Endpoint& other, std::size_t bytes) {
    if (place.residence == Residence::pageable && other.is_on_gpu()) {
      place = locate(place.pointer, bytes);
    }
  }

  /// The same, but it does not ask about the neighbourhood that this thread last found pageable.
  /// So the host can reach what stays pageable, but it may be pinned, in whole or in part.
  void refine_roughly(Endpoint& place, const Endpoint& other, std::size_t bytes);

 private:
  PointerInfo last_;
};

/// Throws `std::invalid_argument`, which names `what`, if `pointer` is null or the range wraps.
void require_range(const char* what, const void* pointer, std::size_t bytes);

/// For memory that the driver does not know. In a forked child it knows none, so an address that
/// the host cannot read is taken for a GPU's, and throws `DeviceUnavailable`.
void require_host_memory(const char* what, const void* pointer);

}  // namespace memlane::detail
