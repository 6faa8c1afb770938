// The driver's addresses and the page table behind them.
#pragma once

#include <bitset>
#include <unordered_map>

#include "fake_driver/storage.hpp"

namespace memlane::testing::fake {

struct Span {
  CUdeviceptr address = 0;
  std::size_t bytes = 0;

  [[nodiscard]] CUdeviceptr end() const { return address + bytes; }
  [[nodiscard]] bool overlaps(const Span& other) const {
    return address < other.end() && other.address < end();
  }
  [[nodiscard]] std::string describe() const;
};

/// A whole page or chunk at an address. Several mappings of one page share its storage.
struct Mapping {
  std::shared_ptr<Storage> storage;
  std::bitset<kDeviceCount> access;
  /// For host memory, the device that was current when it was allocated or registered.
  int maker = 0;
  /// The one that was current then. A free waits for it, whichever is current at the free.
  ContextKind context = this_thread().context;
};

/// Device addresses that are taken, by a reservation or by a plain chunk.
struct Range {
  std::size_t bytes = 0;
  bool is_chunk = false;
  /// As many of the host's, while `ulimit -v` is in force: the driver's addresses count against it.
  std::shared_ptr<void> host_addresses = nullptr;
};

struct AddressSpace {
  std::map<CUdeviceptr, Range> ranges;
  std::map<CUdeviceptr, Mapping> mappings;
  std::unordered_map<CUmemGenericAllocationHandle, std::shared_ptr<Storage>> pages;
  /// The size of every host chunk that there ever was. Their addresses are never used again, so
  /// that a freed one cannot be taken for pageable memory.
  std::map<CUdeviceptr, std::size_t> host_chunks;
  std::size_t host_bytes = 0;
};

[[nodiscard]] AddressSpace& address_space();

/// Takes the lowest device addresses that fit, so that those given back are soon used again.
[[nodiscard]] CUdeviceptr take_range(Range range, std::size_t alignment);

/// The mapping that holds the address, with its start; null if there is none.
[[nodiscard]] const std::pair<const CUdeviceptr, Mapping>* mapping_at(CUdeviceptr address);

/// Makes host memory known to every device, and counts it against the host's capacity.
void map_host_memory(Origin origin, Span span);
/// Refuses unless that capacity has room for `bytes`.
void require_host_room(std::size_t bytes);

/// Whether the address is ordinary host memory, which the driver knows nothing about.
[[nodiscard]] bool is_pageable(CUdeviceptr address);

struct Piece {
  Storage* storage;
  std::size_t offset;
  std::size_t bytes;
};

/// The memory behind a span, or nothing if `user` cannot reach all of it. A null `user` stands for
/// a copy engine, which reaches whatever any device can.
[[nodiscard]] std::vector<Piece> translate(Span span, const Gpu* user);

}  // namespace memlane::testing::fake
