// Checks that the launch helper counts static memory, up to the GPU's limit and past it.
#pragma once

#include <memlane/smem.hpp>

#include "device_array.cuh"
#include "gpu_limits.cuh"

namespace checks::opt_in {

namespace smem = memlane::smem;

inline constexpr int kThreads = 256;
inline constexpr int kStaticWords = 1024;

/// Fills both kinds of memory with their indices, and reads them back through other threads.
__global__ void fill_and_count(int dynamic_words, int* intact_words) {
  __shared__ int fixed[kStaticWords];
  smem::SharedMemoryManager<> manager;
  const auto dynamic = manager.array<int>(dynamic_words);
  const int words = kStaticWords + dynamic_words;
  const auto word = [&](int at) -> int& {
    return at < kStaticWords ? fixed[at] : dynamic[at - kStaticWords];
  };

  for (int at = threadIdx.x; at < words; at += kThreads) word(at) = at;
  __syncthreads();
  int intact = 0;
  for (int at = kThreads - 1 - threadIdx.x; at < words; at += kThreads) intact += word(at) == at;
  atomicAdd(intact_words, intact);
}

inline void check_launch(size_t bytes) {
  const int words = static_cast<int>(bytes / sizeof(int));
  const DeviceArray<int> intact(std::vector<int>{0});
  const smem::Launcher launch(fill_and_count, bytes);
  launch(1, kThreads, {}, words, intact.data());
  expect(intact.to_host()[0] == kStaticWords + words,
         "a launch has " + std::to_string(bytes) + " bytes beside its static memory");
}

inline void check() {
  const size_t capacity = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const size_t most = capacity - attributes_of(fill_and_count).sharedSizeBytes;
  check_launch(46 * 1024);  // Above 48 KiB only with the static memory.
  check_launch(64 * 1024);
  check_launch(most);

  std::string message;
  try {
    const smem::Launcher launch(fill_and_count, most + 1);
  } catch (const smem::LaunchError& error) {
    message = error.what();
  }
  const auto names = [&](size_t number) {
    return message.find(std::to_string(number)) != std::string::npos;
  };
  expect(names(most + 1) && names(capacity) && cudaGetLastError() == cudaSuccess,
         "one byte more is refused: " + message);
}

}  // namespace checks::opt_in
