// Allocators with a known fault each, to show that the benchmark's checks find it.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <future>
#include <memory>
#include <new>

#include <memlane/pool.hpp>

#include "replay/allocators/allocator.hpp"

namespace memlane::bench {

inline constexpr std::size_t kFaultyBytes = std::size_t{4} << 20;

/// Starts each block half-way through the one before.
class OverlappingAllocator : public Allocator {
 public:
  explicit OverlappingAllocator(const AllocatorSetup& setup)
      : pool_(setup.device), memory_(static_cast<char*>(pool_.allocate(kFaultyBytes))) {}

  void* allocate(std::size_t bytes, unsigned /*stream*/) override {
    return memory_ + std::exchange(used_, used_ + bytes / 2);
  }
  void deallocate(void* /*pointer*/, std::size_t /*bytes*/, unsigned /*stream*/) override {}
  Usage usage() override { return {}; }

 private:
  Pool pool_;
  char* memory_;
  std::size_t used_ = 0;
};

/// Gives every block its own addresses, all on the same pages. For the CPU.
class AliasingAllocator final : public Allocator {
 public:
  explicit AliasingAllocator(const AllocatorSetup& setup)
      : streams_(setup.streams), file_(memfd_create("pages", MFD_CLOEXEC)) {
    if (ftruncate(file_, kFaultyBytes) != 0) throw std::bad_alloc();
  }
  ~AliasingAllocator() override { close(file_); }

  void* allocate(std::size_t bytes, unsigned /*stream*/) override {
    return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  }
  void deallocate(void* pointer, std::size_t bytes, unsigned stream) override {
    streams_[stream].enqueue([=] { munmap(pointer, bytes); });
  }
  Usage usage() override { return {}; }

 private:
  std::span<const Stream> streams_;
  int file_;
};

/// Hands one block to every request, whatever work is pending on it. For the CPU. So that the race
/// always goes one way, a request for no bytes stalls stream 0, and the next one ends the stall.
class HastyAllocator final : public OverlappingAllocator {
 public:
  explicit HastyAllocator(const AllocatorSetup& setup)
      : OverlappingAllocator(setup), streams_(setup.streams) {}

  void* allocate(std::size_t bytes, unsigned stream) override {
    if (bytes == 0) streams_[stream].synchronize();
    if (bytes == 0 && stream == 0) {
      streams_[0].enqueue([opened = gate_.get_future().share()] { opened.wait(); });
    } else if (bytes == 0) {
      gate_.set_value();
    }
    return OverlappingAllocator::allocate(0, stream);
  }

 private:
  std::span<const Stream> streams_;
  std::promise<void> gate_;
};

/// Takes half as much again as it is asked for, and hands out nothing that can be touched.
class WastefulAllocator final : public Allocator {
 public:
  explicit WastefulAllocator(const AllocatorSetup& setup) : limit_(setup.limit) {}

  void* allocate(std::size_t bytes, unsigned /*stream*/) override {
    const std::size_t wanted = usage_.reserved + bytes * 3 / 2;
    if (limit_ && wanted > *limit_) throw std::bad_alloc();
    usage_ = {wanted, std::max(usage_.peak_reserved, wanted)};
    return nullptr;
  }
  void deallocate(void* /*pointer*/, std::size_t bytes, unsigned /*stream*/) override {
    usage_.reserved -= bytes * 3 / 2;
  }
  Usage usage() override { return usage_; }

 private:
  std::optional<std::size_t> limit_;
  Usage usage_;
};

}  // namespace memlane::bench
