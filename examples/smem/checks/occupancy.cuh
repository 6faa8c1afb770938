// Checks a plan's blocks per SM against the CUDA runtime's.
#pragma once

#include <memlane/smem.hpp>

#include "gpu_limits.cuh"

namespace checks::occupancy {

namespace smem = memlane::smem;

/// Never launched. It has 16 bytes of static memory.
__global__ void subject(int* values) {
  __shared__ int fixed[4];
  fixed[threadIdx.x % 4] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = fixed[0];
}

template <int Bytes>
void check_size() {
  using Plan = smem::Plan<smem::Buffer<smem::Array<char, Bytes>>>;
  const cudaFuncAttributes kernel = attributes_of(subject);
  const size_t capacity = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  if (Plan::size_bytes + kernel.sharedSizeBytes > capacity) return;
  static_cast<void>(smem::launcher<Plan>(subject));  // The runtime counts none before the opt-in.

  std::string ours;
  std::string theirs;
  for (const int threads : {32, 96, 256, 1024}) {
    int blocks = 0;
    require(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, subject, threads, Plan::size_bytes),
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor");
    const smem::BlockNeeds needs{threads, kernel.sharedSizeBytes, kernel.numRegs};
    ours += " " + std::to_string(Plan::blocks_per_sm(device_sm(), needs));
    theirs += " " + std::to_string(blocks);
  }
  expect(ours == theirs, "blocks per SM with " + std::to_string(Bytes) + " bytes are" + ours +
                             ", and the runtime says" + theirs);
}

/// The pairs lie on either side of a step on sm_90.
inline void check() {
  check_size<1>();
  check_size<6256>();
  check_size<6257>();
  check_size<20000>();
  check_size<45552>();
  check_size<45553>();
  check_size<76784>();
  check_size<76785>();
  check_size<115696>();
  check_size<115697>();
  check_size<232432>();
}

}  // namespace checks::occupancy
