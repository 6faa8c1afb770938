// The verifying mode's kernels.
#include <algorithm>
#include <memory>
#include <vector>

#include "cuda_calls.hpp"
#include "replay/measure/tags.hpp"

namespace memlane::bench {
namespace {

/// Far below any page that a GPU maps, and sparse enough to tag terabytes in a second.
constexpr std::size_t kStride = 4096;
constexpr unsigned kThreads = 256;
constexpr std::size_t kMostBlocks = 1024;

__device__ std::size_t first_place() { return std::size_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ std::size_t place_step() { return std::size_t{gridDim.x} * kThreads; }

__global__ void write_tags(TaggedBlock block, std::size_t places) {
  for (std::size_t place = first_place(); place < places; place += place_step()) {
    block.write(block.offset(place));
  }
}

__global__ void check_tags(TaggedBlock block, std::size_t places, std::size_t step, BadTags* bad) {
  for (std::size_t place = first_place(); place < places; place += place_step()) {
    const std::size_t offset = block.offset(place);
    if (!block.is_intact(offset) && atomicAdd(&bad->count, 1) == 0) {
      bad->first_step = step;
      bad->first_offset = offset;
    }
  }
}

/// Waits for nothing but the clock.
__global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

unsigned blocks_for(std::size_t places) {
  return std::min((places + kThreads - 1) / kThreads, kMostBlocks);
}

class GpuTagger final : public Tagger {
 public:
  GpuTagger(int device, void* const* streams, std::size_t count)
      : streams_(streams, streams + count) {
    use_device(device);
    check_cuda(cudaDeviceGetAttribute(&kilohertz_, cudaDevAttrClockRate, device),
               "cudaDeviceGetAttribute");
    BadTags* bad = nullptr;
    check_cuda(cudaMalloc(&bad, sizeof(BadTags)), "cudaMalloc");
    bad_.reset(bad);
    check_cuda(cudaMemset(bad, 0, sizeof(BadTags)), "cudaMemset");
    // Loading a kernel waits for the whole device, so all three are loaded before the first pass.
    write_tags<<<1, kThreads>>>({}, 0);
    check_tags<<<1, kThreads>>>({}, 0, 0, bad);
    spin<<<1, 1>>>(0);
    check_cuda(cudaGetLastError(), "loading the kernels");
    check_cuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  std::size_t stride() const override { return kStride; }

  void write(const TaggedBlock& block, unsigned stream) override {
    const std::size_t places = block.places();
    write_tags<<<blocks_for(places), kThreads, 0, handle(stream)>>>(block, places);
    check_cuda(cudaGetLastError(), "write_tags");
  }

  void check(const TaggedBlock& block, std::size_t step, unsigned stream) override {
    const std::size_t places = block.places();
    check_tags<<<blocks_for(places), kThreads, 0, handle(stream)>>>(block, places, step,
                                                                    bad_.get());
    check_cuda(cudaGetLastError(), "check_tags");
  }

  void delay(unsigned microseconds, unsigned stream) override {
    spin<<<1, 1, 0, handle(stream)>>>(1LL * microseconds * kilohertz_ / 1000);
    check_cuda(cudaGetLastError(), "spin");
  }

  BadTags bad_tags() override {
    BadTags bad{};
    check_cuda(cudaMemcpy(&bad, bad_.get(), sizeof(bad), cudaMemcpyDeviceToHost), "cudaMemcpy");
    return bad;
  }

 private:
  struct FreeOnGpu {
    void operator()(BadTags* bad) const noexcept { cudaFree(bad); }
  };

  cudaStream_t handle(unsigned stream) const { return static_cast<cudaStream_t>(streams_[stream]); }

  std::vector<void*> streams_;
  std::unique_ptr<BadTags, FreeOnGpu> bad_;
  int kilohertz_ = 0;
};

}  // namespace
}  // namespace memlane::bench

memlane::bench::Tagger* memlane_replay_tagger(int device, void* const* streams, std::size_t count) {
  return new memlane::bench::GpuTagger(device, streams, count);
}
