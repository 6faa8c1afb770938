#include <memlane/scoped_pin.hpp>

#include <stdexcept>

#include "base/message.hpp"
#include "device/access.hpp"
#include "pool/paused_addresses.hpp"
#include "transfer/endpoint.hpp"

namespace memlane {

ScopedPin::ScopedPin(const void* pointer, std::size_t bytes, const Device& device)
    : device_(device) {
  using detail::Residence;
  if (bytes == 0) return;
  try {
    detail::require_range("the pointer", pointer, bytes);
    detail::Gpu* gpu = detail::Gpu::of(detail::Access::backend(device));
    if (gpu == nullptr) return;
    gpu->require_usable("pin");
    const detail::Endpoint place = detail::Locator().locate(pointer, bytes);
    if (place.residence == Residence::pinned) return;
    if (place.is_on_gpu()) throw std::invalid_argument("it is memory of " + place.gpu->name());
    if (place.residence == Residence::partly_pinned) {
      throw std::invalid_argument("part of it is pinned already");
    }
    never_paused_ = detail::forbid_pausing(pointer, bytes);
    gpu->pin(pointer, bytes);
    pointer_ = pointer;
  } catch (...) {
    detail::rethrow_within("ScopedPin: cannot pin " + detail::count_bytes(bytes) + " for " +
                           to_string(device));
  }
}

void ScopedPin::reset() noexcept {
  if (pointer_ == nullptr) return;
  detail::Gpu::of(detail::Access::backend(device_))->unpin(std::exchange(pointer_, nullptr));
  never_paused_.reset();
}

}  // namespace memlane
