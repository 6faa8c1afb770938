// Whichever allocator PyTorch has, by the call that its tensors use, so that no tensor's own cost
// is counted.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>
#include <dlfcn.h>
#include <torch/headeronly/version.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <vector>

#include "cuda_calls.hpp"
#include "replay/allocators/allocator.hpp"

namespace memlane::bench {
namespace {

/// PyTorch has one allocator for the process; each of these leaves it empty for the next.
class TorchAllocator final : public Allocator {
 public:
  explicit TorchAllocator(const AllocatorSetup& setup)
      : cache_(c10::cuda::CUDACachingAllocator::get()),
        deleter_(cache_->raw_deleter()),
        device_(static_cast<c10::DeviceIndex>(setup.device.index())) {
    for (const Stream& stream : setup.streams) {
      streams_.push_back(stream.native() == setup.device.default_stream().native()
                             ? c10::cuda::getDefaultCUDAStream(device_)
                             : c10::cuda::getStreamFromExternal(stream.native(), device_));
    }
    current = kNoStream;
    cache_->resetPeakStats(device_);
    if (setup.limit) {
      const auto total = static_cast<double>(setup.device.mem_info().total);
      cache_->setMemoryFraction(std::min(1.0, static_cast<double>(*setup.limit) / total), device_);
    }
  }

  ~TorchAllocator() override {
    try {
      c10::cuda::setCurrentCUDAStream(c10::cuda::getDefaultCUDAStream(device_));
      cache_->emptyCache();
      cache_->setMemoryFraction(1.0, device_);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "emptying PyTorch's cache: %s\n", error.what());
    }
  }

  void* allocate(std::size_t bytes, unsigned stream) override {
    make_current(stream);
    try {
      return cache_->allocate(bytes).release_context();
    } catch (const c10::OutOfMemoryError&) {
      throw std::bad_alloc();
    }
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, unsigned stream) override {
    make_current(stream);
    deleter_(pointer);
  }

  Usage usage() override {
    constexpr auto kAllPools = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    const auto reserved = cache_->getDeviceStats(device_).reserved_bytes[kAllPools];
    return {static_cast<std::size_t>(reserved.current), static_cast<std::size_t>(reserved.peak)};
  }

  void enter_thread() override { use_device(device_); }

 private:
  static constexpr unsigned kNoStream = ~0U;

  void make_current(unsigned stream) {
    if (stream != current) c10::cuda::setCurrentCUDAStream(streams_[current = stream]);
  }

  static inline thread_local unsigned current = kNoStream;
  c10::cuda::CUDACachingAllocator::CUDAAllocator* cache_;
  c10::DeleterFnPtr deleter_;
  c10::DeviceIndex device_;
  std::vector<c10::cuda::CUDAStream> streams_;
};

}  // namespace
}  // namespace memlane::bench

const char* memlane_replay_install(const char* plugin) {
  // The plug-in expects all of PyTorch's libraries to be loaded, as they are in Python.
  Dl_info c10_cuda{};
  dladdr(reinterpret_cast<void*>(&c10::cuda::device_count), &c10_cuda);
  const auto whole = std::filesystem::path(c10_cuda.dli_fname).replace_filename("libtorch_cuda.so");
  void* loaded = dlopen(whole.c_str(), RTLD_LAZY) != nullptr ? dlopen(plugin, RTLD_NOW) : nullptr;
  void* install = loaded != nullptr ? dlsym(loaded, "memlane_install_allocator") : nullptr;
  if (install == nullptr) return dlerror();  // NOLINT(concurrency-mt-unsafe)
  return reinterpret_cast<const char* (*)()>(install)();
}

void memlane_replay_open(int device, memlane::bench::AllocatorLibrary& library) {
  using namespace memlane::bench;
  use_device(device);
  c10::cuda::CUDACachingAllocator::init(c10::cuda::device_count());
  library = {"PyTorch " TORCH_VERSION, create_allocator<TorchAllocator>};
}
