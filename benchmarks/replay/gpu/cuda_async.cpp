// The driver's own stream-ordered pool.
#include <algorithm>
#include <limits>

#include "cuda_calls.hpp"
#include "replay/allocators/allocator.hpp"

namespace memlane::bench {
namespace {

/// The pool grows in steps of this size, and rounds a limit up to the next.
constexpr std::size_t kGrowthStep = std::size_t{32} << 20;

class AsyncAllocator final : public Allocator {
 public:
  explicit AsyncAllocator(const AllocatorSetup& setup)
      : device_(setup.device.index()), streams_(setup.streams) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device_;
    if (setup.limit) {
      properties.maxSize = std::max(*setup.limit / kGrowthStep, std::size_t{1}) * kGrowthStep;
    }
    cudaMemPool_t pool = nullptr;
    check_cuda(cudaMemPoolCreate(&pool, &properties), "cudaMemPoolCreate");
    pool_.reset(pool);
    std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
    check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep),
               "cudaMemPoolSetAttribute");
  }

  void* allocate(std::size_t bytes, unsigned stream) override {
    void* pointer = nullptr;
    check_cuda(cudaMallocFromPoolAsync(&pointer, bytes, pool_.get(), streams_[stream].native()),
               "cudaMallocFromPoolAsync");
    return pointer;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, unsigned stream) override {
    check_cuda(cudaFreeAsync(pointer, streams_[stream].native()), "cudaFreeAsync");
  }

  Usage usage() override {
    return {read(cudaMemPoolAttrReservedMemCurrent), read(cudaMemPoolAttrReservedMemHigh)};
  }

  void enter_thread() override { use_device(device_); }

 private:
  struct DestroyPool {
    void operator()(cudaMemPool_t pool) const noexcept {
      cudaDeviceSynchronize();
      cudaMemPoolDestroy(pool);
    }
  };

  [[nodiscard]] std::size_t read(cudaMemPoolAttr attribute) const {
    std::uint64_t value = 0;
    check_cuda(cudaMemPoolGetAttribute(pool_.get(), attribute, &value), "cudaMemPoolGetAttribute");
    return value;
  }

  int device_;
  std::span<const Stream> streams_;
  std::unique_ptr<CUmemPoolHandle_st, DestroyPool> pool_;
};

std::string describe_version(cudaError_t (*query)(int*)) {
  int version = 0;
  check_cuda(query(&version), "reading CUDA's version");
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace
}  // namespace memlane::bench

void memlane_replay_open(int device, memlane::bench::AllocatorLibrary& library) {
  using namespace memlane::bench;
  use_device(device);
  library = {"CUDA runtime " + describe_version(cudaRuntimeGetVersion) + ", driver API " +
                 describe_version(cudaDriverGetVersion),
             create_allocator<AsyncAllocator>};
}
