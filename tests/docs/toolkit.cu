// The manual's `cuda` blocks that need only the toolkit. They are compiled, and not run.
#include <cuda_fp16.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <cstdint>
#include <cub/device/device_reduce.cuh>
#include <memory>
#include <vector>

#include <memlane/adaptors/cccl.hpp>
#include <memlane/adaptors/cub.hpp>
#include <memlane/adaptors/thrust.hpp>
#include <memlane/memlane.hpp>
#include <memlane/smem.hpp>
#include <memlane/smem/mdspan.hpp>

namespace host_api {

using namespace memlane;

#include "buffers/use-tensors.cuda.inc"

void lend_a_stream(const Device& d) {
#include "streams/use-your-own-streams.cuda.inc"
}

void share_an_arena(const Pool& pool, const Stream& s){
#include "pool/capture-graphs.cuda.inc"
}

__global__ void kernel(void* /*block*/) {
}

void before(const void* host, size_t bytes, dim3 grid, dim3 block, cudaStream_t stream) {
#include "migration/from-the-cuda-runtime.cuda.inc"
}

void after(const void* host, size_t bytes, dim3 grid, dim3 block, cudaStream_t stream) {
#include "migration/from-the-cuda-runtime-2.cuda.inc"
}

void use_thrust(const Pool& pool, const Stream& s, int n) {
#include "adaptors/thrust.cuda.inc"
}

void use_cub(const Pool& pool, const Stream& s, const int* in, int* out, int n) {
#include "adaptors/cub.cuda.inc"
}

void use_cccl(const Device& d) {
#include "adaptors/cccl.cuda.inc"
}

}  // namespace host_api

namespace carved {

using namespace memlane::smem;

#include "shared-memory/carve-tiles-in-order.cuda.inc"

__global__ void parts(int row, int column) {
  auto tile = SharedMemoryManager<>().tile<float, RowMajor<32, 32>>();
#include "shared-memory/choose-a-layout.cuda.inc"

#include "shared-memory/move-8-or-16-bytes-at-once.cuda.inc"
}

}  // namespace carved

namespace planned {

using namespace memlane::smem;

#include "shared-memory/plan-a-kernels-memory.cpp.inc"

#include "shared-memory/plan-a-kernels-memory.cuda.inc"

void start(dim3 grid, dim3 block, cudaStream_t stream) {
#include "shared-memory/launch.cuda.inc"
}

#include "shared-memory/launch-2.cuda.inc"

}  // namespace planned
