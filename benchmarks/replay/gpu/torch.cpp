// PyTorch's caching allocator, through its C++ interface, so that no tensor's cost is counted.
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#include <algorithm>
#include <cstdio>

#include "cuda_calls.hpp"
#include "replay/allocators/allocator.hpp"

namespace memlane::bench {
namespace {

/// PyTorch has one allocator for the process; each of these leaves it empty for the next.
class TorchAllocator final : public Allocator {
 public:
  explicit TorchAllocator(const AllocatorSetup& setup)
      : cache_(c10::cuda::CUDACachingAllocator::get()),
        device_(static_cast<c10::DeviceIndex>(setup.device.index())),
        streams_(setup.streams) {
    cache_->resetPeakStats(device_);
    if (setup.limit) {
      const auto total = static_cast<double>(setup.device.mem_info().total);
      cache_->setMemoryFraction(std::min(1.0, static_cast<double>(*setup.limit) / total), device_);
    }
  }

  ~TorchAllocator() override {
    try {
      cache_->emptyCache();
      cache_->setMemoryFraction(1.0, device_);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "emptying PyTorch's cache: %s\n", error.what());
    }
  }

  void* allocate(std::size_t bytes, unsigned stream) override {
    try {
      return cache_->raw_alloc_with_stream(bytes, streams_[stream].native());
    } catch (const c10::OutOfMemoryError&) {
      throw std::bad_alloc();
    }
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, unsigned /*stream*/) override {
    cache_->raw_delete(pointer);
  }

  Usage usage() override {
    constexpr auto kAllPools = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    const auto reserved = cache_->getDeviceStats(device_).reserved_bytes[kAllPools];
    return {static_cast<std::size_t>(reserved.current), static_cast<std::size_t>(reserved.peak)};
  }

  void enter_thread() override { use_device(device_); }

 private:
  c10::cuda::CUDACachingAllocator::CUDAAllocator* cache_;
  c10::DeviceIndex device_;
  std::span<const Stream> streams_;
};

}  // namespace
}  // namespace memlane::bench

void memlane_replay_open(int device, memlane::bench::AllocatorLibrary& library) {
  using namespace memlane::bench;
  use_device(device);
  c10::cuda::CUDACachingAllocator::init(c10::cuda::device_count());
  library = {"PyTorch " TORCH_VERSION, create_allocator<TorchAllocator>};
}
