// RMM's pool over cudaMalloc.
#include <rmm/aligned.hpp>
#include <rmm/cuda_device.hpp>
#include <rmm/logger.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/version_config.hpp>

#include <algorithm>

#include "cuda_calls.hpp"
#include "replay/allocators/allocator.hpp"

namespace memlane::bench {
namespace {

constexpr std::size_t kAlignment = rmm::CUDA_ALLOCATION_ALIGNMENT;
/// The starting size in RMM's README.
constexpr int kPercentOfFreeMemory = 50;

/// Under a limit the pool takes all of it at once, as one range, which is its best case.
rmm::mr::pool_memory_resource make_pool(std::optional<std::size_t> limit) {
  if (limit) limit = rmm::align_down(*limit, kAlignment);
  const std::size_t initial =
      limit.value_or(rmm::percent_of_free_device_memory(kPercentOfFreeMemory));
  return rmm::mr::pool_memory_resource(rmm::mr::cuda_memory_resource(), initial, limit);
}

class RmmAllocator final : public Allocator {
 public:
  explicit RmmAllocator(const AllocatorSetup& setup)
      : device_(setup.device.index()), streams_(setup.streams), pool_(make_pool(setup.limit)) {}

  void* allocate(std::size_t bytes, unsigned stream) override {
    return pool_.allocate(cuda::stream_ref(streams_[stream].native()), bytes, kAlignment);
  }

  void deallocate(void* pointer, std::size_t bytes, unsigned stream) override {
    pool_.deallocate(cuda::stream_ref(streams_[stream].native()), pointer, bytes, kAlignment);
  }

  Usage usage() override {
    peak_ = std::max(peak_, pool_.pool_size());
    return {pool_.pool_size(), peak_};
  }

  void enter_thread() override { use_device(device_); }

 private:
  int device_;
  std::span<const Stream> streams_;
  rmm::mr::pool_memory_resource pool_;
  std::size_t peak_ = 0;
};

}  // namespace
}  // namespace memlane::bench

void memlane_replay_open(int device, memlane::bench::AllocatorLibrary& library) {
  using namespace memlane::bench;
  use_device(device);
  // The search for the least limit runs out of memory on purpose.
  rmm::default_logger().set_level(rapids_logger::level_enum::off);
  library = {"RMM " RMM_VERSION, create_allocator<RmmAllocator>};
}
