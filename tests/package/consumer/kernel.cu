// The public headers under nvcc, beside CUDA's own, and a tensor's view inside a kernel.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <array>
#include <iostream>
#include <utility>

#include <memlane/memlane.hpp>

namespace {

using namespace memlane;

constexpr int kSkippedStatus = 77;

static_assert(ElementTypeOf<__nv_bfloat16>::value == ElementType::bfloat16);
static_assert(ElementTypeOf<__nv_fp8_e4m3>::value == ElementType::float8_e4m3);

__global__ void transpose(TensorView<const float, 2> in, TensorView<__half, 2> out,
                          TensorView<std::size_t, 0> count) {
  if (threadIdx.x < in.extent(1)) out(threadIdx.x, blockIdx.x) = in(blockIdx.x, threadIdx.x);
  if (threadIdx.x + blockIdx.x == 0) count() = in.size();
}

bool transposes(const Device& gpu, cudaStream_t stream) {
  const Tensor<float, 2> in({2, 3}, gpu, {.name = "in", .stream = stream});
  AnyTensor out = Tensor<__half, 2>({3, 2}, gpu, {.stream = stream});
  const Tensor<std::size_t, 0> count({}, gpu, {.kind = MemoryKind::pinned});
  in.memory().copy_from_host(std::array<float, 6>{0, 1, 2, 10, 11, 12}, {.stream = stream});
  transpose<<<2, 32, 0, stream>>>(in.view(), out.view<__half, 2>(), count.view());
  const Tensor<__half, 2> result = std::move(out).move_to(Device::cpu());
  return __half2float(result(2, 1)) == 12 && __half2float(result(1, 0)) == 1 && count() == 6;
}

}  // namespace

int main() {
  const Device device = Device::best();
  if (device.type() != DeviceType::cuda) {
    std::cout << "SKIPPED, no GPU\n";
    return kSkippedStatus;
  }
  cudaStream_t stream = nullptr;
  const bool passed = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess &&
                      transposes(device, stream) && cudaStreamDestroy(stream) == cudaSuccess;
  const cudaError_t last = cudaGetLastError();
  std::cout << (passed ? "passed: " : "FAILED: ") << cudaGetErrorName(last) << '\n';
  return passed && last == cudaSuccess ? 0 : 1;
}
