#include "fake_driver/address_space.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "base/message.hpp"
#include "device/address_space.hpp"

namespace memlane::testing::fake {
namespace {

// Linux puts nothing of a program here, with or without a sanitizer.
constexpr Span kDeviceAddresses{0x1100'0000'0000, std::size_t{63} << 40};

/// The last entry that starts at or before `address`.
template <typename Map>
auto entry_before(Map& map, CUdeviceptr address) {
  const auto next = map.upper_bound(address);
  return next == map.begin() ? map.end() : std::prev(next);
}

bool is_open_to(const Mapping& mapping, const Gpu* user) {
  if (user == nullptr) return mapping.access.any();
  // Peer access does not cover pages, which are opened to each device by name.
  if (core().settings.peer_access && mapping.storage->origin() == Origin::device_chunk) return true;
  return mapping.access.test(static_cast<std::size_t>(index_of(*user)));
}

std::shared_ptr<void> take_host_addresses(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return {start, [bytes](void* pointer) { munmap(pointer, bytes); }};
}

}  // namespace

std::string Span::describe() const {
  return detail::describe_bytes(bytes) + " at " +
         detail::describe_pointer(reinterpret_cast<const void*>(address));
}

AddressSpace& address_space() {
  static auto* const instance = new AddressSpace;
  return *instance;
}

CUdeviceptr take_range(Range range, std::size_t alignment) {
  require(std::max(range.bytes, alignment) <= kDeviceAddresses.bytes, CUDA_ERROR_OUT_OF_MEMORY);
  const auto align = [&](CUdeviceptr value) { return (value + alignment - 1) & ~(alignment - 1); };
  CUdeviceptr address = align(kDeviceAddresses.address);
  for (const auto& [start, taken] : address_space().ranges) {
    if (address + range.bytes <= start) break;
    address = std::max(address, align(start + taken.bytes));
  }
  require(address + range.bytes <= kDeviceAddresses.end(), CUDA_ERROR_OUT_OF_MEMORY);
  if (detail::address_limit()) range.host_addresses = take_host_addresses(range.bytes);
  address_space().ranges.emplace(address, std::move(range));
  return address;
}

const std::pair<const CUdeviceptr, Mapping>* mapping_at(CUdeviceptr address) {
  const auto& mappings = address_space().mappings;
  const auto entry = entry_before(mappings, address);
  const bool holds =
      entry != mappings.end() && address - entry->first < entry->second.storage->size();
  return holds ? &*entry : nullptr;
}

void map_host_memory(Origin origin, Span span) {
  Mapping& mapping = address_space().mappings[span.address];
  mapping.storage =
      std::make_shared<Storage>(origin, reinterpret_cast<std::uint8_t*>(span.address), span.bytes);
  mapping.access.set();
  mapping.maker = index_of(current_gpu());
  address_space().host_bytes += span.bytes;
}

void require_host_room(std::size_t bytes) {
  const std::size_t capacity = core().settings.host_capacity;
  require(bytes <= capacity - std::min(capacity, address_space().host_bytes),
          CUDA_ERROR_OUT_OF_MEMORY);
}

bool is_pageable(CUdeviceptr address) {
  if (address == 0 || kDeviceAddresses.overlaps({address, 1})) return false;
  if (mapping_at(address) != nullptr) return false;
  const auto& chunks = address_space().host_chunks;
  const auto chunk = entry_before(chunks, address);
  return chunk == chunks.end() || address - chunk->first >= chunk->second;
}

std::vector<Piece> translate(Span span, const Gpu* user) {
  const auto& mappings = address_space().mappings;
  std::vector<Piece> pieces;
  for (CUdeviceptr next = span.address; next != span.end(); next += pieces.back().bytes) {
    const auto entry = entry_before(mappings, next);
    if (entry == mappings.end()) return {};
    const std::shared_ptr<Storage>& storage = entry->second.storage;
    const std::size_t offset = next - entry->first;
    if (offset >= storage->size() || !is_open_to(entry->second, user)) return {};
    const std::size_t bytes = std::min<std::size_t>(span.end() - next, storage->size() - offset);
    // Neighbouring pages make one buffer; neighbouring chunks do not.
    if (storage->origin() != Origin::page && bytes != span.bytes) return {};
    pieces.push_back({storage.get(), offset, bytes});
  }
  return pieces;
}

}  // namespace memlane::testing::fake
