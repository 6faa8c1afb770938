#include "transfer/endpoint.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>
#include <string>

#include "base/message.hpp"
#include "device/access.hpp"
#include "pool/paused_addresses.hpp"

namespace memlane::detail {
namespace {

Residence residence_of(MemoryKind kind) noexcept {
  if (kind == MemoryKind::device) return Residence::device;
  if (kind == MemoryKind::managed) return Residence::managed;
  return kind == MemoryKind::pinned ? Residence::pinned : Residence::pageable;
}

std::byte* bytes_at(const void* pointer) noexcept {
  return static_cast<std::byte*>(const_cast<void*>(pointer));
}

/// A range may run on into a neighbouring reservation, but a kernel that left the GPU's memory
/// would take the whole context with it.
void require_covered(PointerInfo known, Address end) {
  const PointerInfo first = known;
  while (known.end < end) {
    const Address boundary = known.end;
    known = identify_pointer(reinterpret_cast<const void*>(boundary));
    if (known.kind != first.kind || known.gpu != first.gpu || known.end <= boundary) {
      throw std::out_of_range("the range runs " + count_bytes(end - boundary) +
                              " past the end of its memory on " + first.gpu->name());
    }
  }
}

}  // namespace

Endpoint Endpoint::of(const void* pointer, const Device& device, MemoryKind kind) noexcept {
  if (kind == MemoryKind::host || kind == MemoryKind::shared) return {bytes_at(pointer)};
  return {bytes_at(pointer), Gpu::of(Access::backend(device)), residence_of(kind), true};
}

Gpu* gpu_between(const Endpoint& to, const Endpoint& from) noexcept {
  if (!to.is_on_gpu() && !from.is_on_gpu()) return nullptr;
  return to.residence >= from.residence ? to.gpu : from.gpu;
}

Endpoint Locator::locate(const void* pointer, std::size_t bytes) {
  check_unpaused(pointer, bytes);
  const auto address = reinterpret_cast<Address>(pointer);
  if (address < last_.begin || address >= last_.end) {
    const PointerInfo info = identify_pointer(pointer);
    if (info.kind == MemoryKind::host) return {bytes_at(pointer)};
    last_ = info;
  }
  if (address + bytes > last_.end) {
    if (last_.kind == MemoryKind::pinned) {
      return {bytes_at(pointer), nullptr, Residence::partly_pinned};
    }
    require_covered(last_, address + bytes);
  }
  return {bytes_at(pointer), Gpu::of(*last_.gpu), residence_of(last_.kind), last_.kernels_reach};
}

void Locator::refine_roughly(Endpoint& place, const Endpoint& other, std::size_t bytes) {
  // A GPU's addresses are reserved in multiples of this, so it never shares one with the host.
  constexpr Address kNeighbourhood = Address{2} << 20;
  thread_local Address last_pageable = 0;
  if (place.residence != Residence::pageable || !other.is_on_gpu()) return;
  const Address neighbourhood = place.address() | (kNeighbourhood - 1);
  if (neighbourhood == last_pageable) return;
  place = locate(place.pointer, bytes);
  if (place.residence == Residence::pageable) last_pageable = neighbourhood;
}

void require_range(const char* what, const void* pointer, std::size_t bytes) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(what) + " is null");
  if (bytes > UINTPTR_MAX - reinterpret_cast<Address>(pointer)) {
    throw std::invalid_argument(std::string(what) + " is " + describe_pointer(pointer) +
                                ", from where the addresses wrap");
  }
}

void require_host_memory(const char* what, const void* pointer) {
  const Backend* lost = lost_gpu();
  if (lost == nullptr) return;
  char byte = 0;
  const iovec local{&byte, 1};
  const iovec remote{const_cast<void*>(pointer), 1};
  if (process_vm_readv(getpid(), &local, 1, &remote, 1, 0) < 0 && errno == EFAULT) {
    lost->require_usable(what);
  }
}

}  // namespace memlane::detail
