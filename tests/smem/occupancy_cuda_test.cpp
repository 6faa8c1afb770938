#include <cuda_occupancy.h>
#include <gtest/gtest.h>

#include <random>

#include <memlane/smem.hpp>

namespace memlane::smem {
namespace {

/// The toolkit's calculator is told the capacities, and knows the rounding and the other limits.
int calculated_blocks(int sm, Size dynamic_bytes, const BlockNeeds& needs) {
  const Architecture gpu = architecture(sm);
  cudaOccDeviceProp device;
  device.computeMajor = sm / 10;
  device.computeMinor = sm % 10;
  device.maxThreadsPerBlock = 1024;
  device.maxThreadsPerMultiprocessor = gpu.threads_per_sm;
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.warpSize = 32;
  device.sharedMemPerBlock = 49152;
  device.sharedMemPerMultiprocessor = gpu.bytes_per_sm;
  device.numSms = 1;
  device.sharedMemPerBlockOptin = gpu.bytes_per_block;
  device.reservedSharedMemPerBlock = gpu.reserved_bytes;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = 1024;
  kernel.numRegs = needs.registers_per_thread;
  kernel.sharedSizeBytes = needs.static_bytes;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  kernel.maxDynamicSharedSizeBytes = gpu.bytes_per_block - needs.static_bytes;
  const cudaOccDeviceState state;
  cudaOccResult result{};
  const cudaOccError error = cudaOccMaxActiveBlocksPerMultiprocessor(
      &result, &device, &kernel, &state, needs.threads, dynamic_bytes);
  EXPECT_EQ(error, CUDA_OCC_SUCCESS) << sm;
  return result.activeBlocksPerMultiprocessor;
}

TEST(SmemOccupancy, AgreesWithTheToolkitsCalculator) {
  std::mt19937 random(1);
  for (const int sm : {70, 75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121}) {
    if (sm >= 100 && __CUDA_OCC_MAJOR__ < 12) continue;
    for (int round = 0; round < 2000; ++round) {
      const BlockNeeds needs{1 + static_cast<int>(random() % 1024 >> random() % 6), random() % 2000,
                             16 + static_cast<int>(random() % 240 >> random() % 4)};
      const Size bytes = random() % architecture(sm).bytes_per_block >> random() % 10;
      if (bytes + needs.static_bytes > architecture(sm).bytes_per_block) continue;
      ASSERT_EQ(blocks_per_sm(sm, bytes, needs), calculated_blocks(sm, bytes, needs))
          << "sm_" << sm << ": " << bytes << " + " << needs.static_bytes << " bytes, "
          << needs.threads << " threads of " << needs.registers_per_thread << " registers";
    }
  }
}

}  // namespace
}  // namespace memlane::smem
