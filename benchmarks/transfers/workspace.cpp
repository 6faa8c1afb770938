#include "transfers/workspace.hpp"

#include <sys/mman.h>

#include <bit>
#include <cerrno>
#include <system_error>
#include <thread>

#include <memlane/device_memory.hpp>

#include "transfers/libc_peer.hpp"
#include "transfers/results.hpp"

namespace memlane::bench::transfers {
namespace {

constexpr std::size_t kPageBytes = 4 * kKiB;

std::unique_ptr<Peer> make_peer(const Stream& stream) {
  if (stream.device().type() == DeviceType::cpu) return std::make_unique<LibcPeer>();
#ifdef MEMLANE_CUDA_PEER
  return make_cuda_peer(stream);
#else
  throw std::runtime_error("this build lacks the CUDA runtime; set MEMLANE_DEVICE=cpu");
#endif
}

std::size_t choose_region_bytes(std::size_t max_size, const Device& device) {
  // The host holds up to four regions and a cached file, the device three regions.
  const std::size_t room = std::min(Device::cpu().mem_info().free / 6, device.mem_info().free / 5);
  const std::size_t bytes = std::bit_floor(std::min({64 * max_size, kLargestSize, room}));
  if (bytes < 4 * kMiB) throw std::runtime_error("too little memory is free");
  return bytes;
}

/// As malloc gives it, with no advice about huge pages.
std::shared_ptr<void> allocate_pageable(std::size_t bytes) {
  void* pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pointer == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return {pointer, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

/// SplitMix64 of `counter`.
std::uint64_t random_word(std::uint64_t counter) {
  std::uint64_t word = counter * 0x9e3779b97f4a7c15;
  word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
  word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
  return word ^ (word >> 31);
}

void write_random(std::span<std::uint64_t> words, std::uint64_t seed, const cpu_set_t& cores) {
  const std::size_t count = std::max(CPU_COUNT(&cores), 1);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::size_t part = 0; part < count; ++part) {
    threads.emplace_back([=] {
      sched_setaffinity(0, sizeof(cores), &cores);  // If this fails, it only takes longer.
      const std::size_t end = words.size() * (part + 1) / count;
      for (std::size_t at = words.size() * part / count; at < end; ++at) {
        words[at] = random_word((seed << 32) + at);
      }
    });
  }
}

}  // namespace

Slice Region::next(std::size_t bytes) {
  if (cursor + bytes > view.size_bytes()) cursor = 0;
  const Slice slice = {cursor, view.data<std::byte>() + cursor};
  cursor += (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
  return slice;
}

Workspace::Workspace(const WorkspaceOptions& options)
    : options_(options),
      device_(Device::best()),
      stream_(device_),
      peer_(make_peer(stream_)),
      region_bytes_(choose_region_bytes(options.max_size, device_)),
      max_size_(std::min(options.max_size, region_bytes_)) {}

Region& Workspace::random(MemoryKind kind) {
  if (!random_.contains(kind)) {
    Region region = make_region(kind, options_.peer_allocates_pinned);
    randomize(region, kind);
    random_.emplace(kind, std::move(region));
  }
  return random_.at(kind);
}

Region& Workspace::scratch(MemoryKind kind) {
  if (!scratch_.contains(kind)) {
    Region region = make_region(kind, false);
    randomize(region, kind);  // So that no sample pays for a page fault.
    scratch_.emplace(kind, std::move(region));
  }
  return scratch_.at(kind);
}

Region& Workspace::destination(Direction direction) {
  return direction.from == direction.to ? scratch(direction.to) : random(direction.to);
}

Region Workspace::make_region(MemoryKind kind, bool from_peer) {
  Region region;
  if (kind == MemoryKind::host) {
    region.owner = allocate_pageable(region_bytes_);
  } else if (kind == MemoryKind::managed) {
    // The other regions come first, so that they cannot crowd this one out of the GPU later.
    random(MemoryKind::device);
    scratch(MemoryKind::device);
    region.owner = peer_->allocate_managed(region_bytes_);
    peer_->make_resident(region.owner.get(), region_bytes_);
  } else if (kind == MemoryKind::pinned && from_peer) {
    region.owner = peer_->allocate_pinned(region_bytes_);
  } else {
    region.view = DeviceMemory(region_bytes_, device_, {.kind = kind, .stream = stream_}).view();
    stream_.synchronize();
    return region;
  }
  region.view = MemoryView::borrow(region.owner.get(), region_bytes_, device_,
                                   {.kind = kind, .stream = stream_});
  return region;
}

void Workspace::randomize(const Region& region, MemoryKind kind) {
  if (!on_gpu() || kind == MemoryKind::host || kind == MemoryKind::pinned) {
    write_random({region.view.data<std::uint64_t>(), region_bytes_ / sizeof(std::uint64_t)},
                 ++seed_, options_.setup_cores);
    return;
  }
  // One block is sent, and doubled on the GPU. No two slices are a multiple of its size apart.
  std::vector<std::uint64_t> block(kMiB / sizeof(std::uint64_t) + 1);
  write_random(block, ++seed_, options_.setup_cores);
  auto* data = region.view.data<std::byte>();
  std::size_t done = std::span(block).size_bytes();
  peer_->copy_now(data, block.data(), done);
  for (; done < region_bytes_; done *= 2) {
    peer_->copy_now(data + done, data, std::min(done, region_bytes_ - done));
  }
}

}  // namespace memlane::bench::transfers
